"""What real processes do on versions that do not suit. They skip Django's checks, as a project may."""

import pytest

from teei.jobs.models import Node
from tests.club.tasks import keyed
from tests.compat.pretending import describe
from tests.faults.evidence import outcomes
from tests.support.waiting import until


def test_neither_a_worker_nor_a_beat_starts_on_an_unsupported_version(cluster, tmp_path):
    cluster.settings["PRETEND"] = describe(tmp_path / "old", "celery", "5.3.6")
    for member in (cluster.worker(wait=False), cluster.beat(wait=False)):
        until(lambda: not member.pid)  # noqa: B023
        assert "teei does not support celery 5.3.6. Install 'celery>=5.4" in member.output
    assert not Node.objects.exists()


@pytest.mark.parametrize(("kombu", "skipped"), [("5.8.0", 1), ("5.6.2", 0)])
def test_a_worker_skips_what_does_not_suit_and_says_so_once(cluster, broker, tmp_path, kombu, skipped):
    pretended = describe(tmp_path / "other", "kombu", kombu)
    describe(tmp_path / "other", "redis", "6.4.0")
    worker = cluster.worker(concurrency=1, PRETEND=pretended)
    broker.config_resetstat()
    assert outcomes([keyed.enqueue(key) for key in "ab"]) == ["succeeded"] * 2
    assert ("cmdstat_zadd" in broker.info("commandstats")) == bool(skipped)  # That is how a receipt is written.
    for optimisation in ("sparing Redis a receipt", "dropping the timers"):
        assert worker.output.count(f"Skipping an optimisation, {optimisation}") == skipped


def test_a_beat_starts_without_an_error_where_redbeat_is_still_imported(cluster):
    cluster.settings["CELERY_IMPORTS"] = ["redbeat"]
    beat = cluster.beat()
    until(lambda: "owns the schedule" in beat.output)
    assert "Signal handler" not in beat.output
