import platform
import socket
from datetime import timedelta
from uuid import uuid4

import celery
import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from teei.jobs.models import Node, Ticket
from tests.health.admin import jobs
from tests.health.admin.helpers import claim, schedule, url, words
from tests.support import driver

VERSIONS = {"teei": "0.2.0", "Celery": "5.7.0"}


def node(name, ago=0, kind="worker", **facts):
    now = driver.now()
    times = {"started_at": now - timedelta(days=3), "last_seen": now - timedelta(seconds=ago or -3600)}
    usual = {"deployment": "default", "owner": "default", "armed": ["*"], "queues": ["celery"], "concurrency": 4}
    return Node.objects.create(id=uuid4(), kind=kind, name=name, **{**times, **usual, **facts})


@pytest.fixture
def page(worker, admin_client):
    return lambda **query: admin_client.get(url("overview_workers", **query))


def states(rows):
    return [(row["node"].name, row["state"], row["count"]) for row in rows]


def test_a_real_worker_and_beat_report_their_host_and_versions(cluster, page):
    cluster.beat(wait=False)
    cluster.worker("-Q", "mail,celery", concurrency=1).wait_for(Node.objects.filter(kind="beat").exists)
    text = words(page())
    assert f"Worker on {socket.gethostname()}" in text
    assert "celery, mail 0 of 1 running" in text
    assert text.count(f"Celery {celery.__version__}") == text.count(f"Python {platform.python_version()}") == 2
    assert "differ" not in text


def test_it_tells_the_owner_from_a_standby_and_from_another_deployments_beat(settings, worker, page):
    schedule(settings, worker, {"one": jobs.fine}, hours=1)
    node("a-visitor", kind="beat", deployment="staging")
    beats = [("simulated", "owner", 0), ("a-visitor", "bystander", 0), ("spare-beat", "standby", 0)]
    assert states(page().context["beats"]) == beats


def test_each_run_is_under_the_process_that_claimed_it(page):
    node("w1", ago=600)
    node("w1", started_at=driver.now() - timedelta(minutes=5))
    node("w2", broker_error="Not connected.")
    node("stopped", ago=5, stopped=True)
    node("killed", ago=125, stopped=True, died_at=driver.now() - timedelta(minutes=2))
    node("long gone", ago=90_000)
    before, direct, *_ = (claim(jobs.fine.enqueue().id).pk for _ in range(9))
    Ticket.objects.filter(pk=before).update(claimed_at=driver.now() - timedelta(minutes=11))
    Ticket.objects.filter(pk=direct).update(task_id="", worker="web:7")
    found = page()
    assert states(found.context["workers"]) == [("w2", "cut off", 0), ("w1", "busy", 7)]
    assert states(found.context["gone"]) == [("stopped", "stopped", 0), ("killed", "died", 0), ("w1", "silent", 1)]
    assert "It was found dead 2 min ago" in words(found)
    assert "and 2 more" in words(found)
    assert url("run_change", direct) in found.text.partition("Running elsewhere")[2].partition("Beats")[0]


def test_an_odd_version_is_marked_and_release_1_reports_none(page):
    node("a", versions=VERSIONS), node("b", versions=VERSIONS)
    assert "differ" not in words(page())
    old = node("celery@old-host")
    assert "Their versions differ" in (text := words(page()))
    assert "Worker on old-host" in text
    assert text.count("Versions not reported") == 1
    old.delete()
    node("c", versions={**VERSIONS, "Celery": "5.4.0"})
    assert page().text.count("<mark") == 1
    assert "5.4.0</mark>" in page().text


def test_odd_rows_and_a_large_fleet_cost_no_error_and_no_more_queries(page):
    def queries():
        with CaptureQueriesContext(connection) as captured:
            assert page(page="x").status_code == 200
        return len(captured)

    assert "No worker is running" in words(page())
    few = queries()
    node("odd", versions=["?"], queues=7, armed={"a": 1})
    driver.sql("UPDATE teei_jobs_node SET started_at = '-infinity', last_seen = 'infinity'")
    for number in range(101):
        node(f"w{number:03}", versions={"teei": [number]})
    assert queries() == few
    assert len(page(page=2).context["workers"]) == 2
