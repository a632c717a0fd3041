from datetime import timedelta

import pytest
from django.utils import timezone

from teei.jobs.testing import run_job
from teei.probes.models import Round, Server, Snapshot
from teei.probes.tasks import finish_round, probe_round, prune_snapshots


@pytest.fixture
def rounds(add_servers):
    """Of 31 days ago, of 29, and of 31 but finished 29 days ago."""
    ids = []
    for started, probed in [(31, 31), (29, 29), (31, 29)]:
        add_servers(2)
        ids.append(run_job(probe_round).id)
        Round.objects.filter(pk=ids[-1]).update(started_at=timezone.now() - timedelta(days=started))
        Snapshot.objects.filter(round=ids[-1]).update(probed_at=timezone.now() - timedelta(days=probed))
    return ids


def test_nothing_is_pruned_unless_the_setting_asks_for_it(rounds):
    assert "PROBES_HISTORY_DAYS is not set" in run_job(prune_snapshots).result
    assert Snapshot.objects.count() == 6


def test_a_round_goes_whole_once_all_its_snapshots_are_old(rounds, settings):
    settings.PROBES_HISTORY_DAYS = 30
    run_job(prune_snapshots)
    assert set(Round.objects.values_list("pk", flat=True)) == set(rounds[1:])
    assert (Snapshot.objects.count(), Server.objects.count()) == (4, 6)
    assert run_job(finish_round, args=[str(rounds[0])]).outcome == "succeeded"
