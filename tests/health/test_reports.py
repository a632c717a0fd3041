"""The function, the command, the route and the metrics."""

import json
import signal
import threading
from importlib import import_module
from io import StringIO

import pytest
from django.apps import apps
from django.core.management import call_command
from django.db import connection, connections
from django.test.utils import CaptureQueriesContext
from prometheus_client.parser import text_string_to_metric_families

from teei import health
from teei.health.verdicts import assess
from teei.jobs.models import Lease
from teei.jobs.reports import snapshot
from teei.stack import trees
from tests.health import tasks
from tests.health.scene import HOURLY, entry
from tests.support.waiting import until

ROUTES = ["/health/jobs/", "/health/metrics/"]
BEARER = {"Authorization": "Bearer open-sesame"}


@pytest.fixture(autouse=True)
def token(settings):
    settings.HEALTH_TOKEN = "open-sesame\n"


def command(*arguments):
    out, status = StringIO(), 0
    try:
        call_command("health", *arguments, stdout=out)
    except SystemExit as exit:
        status = exit.code
    return status, out.getvalue()


def samples(response):
    families = text_string_to_metric_families(response.content.decode())
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def test_the_status_follows_the_severity(scene, client):
    def statuses():
        return health.report()["severity"], command()[0], client.get(ROUTES[0], headers=BEARER).status_code

    scene.start(None, daily=entry())
    assert statuses() == ("ok", 0, 200)
    scene.stop_workers()
    assert statuses() == ("warning", 1, 200)
    Lease.objects.all().delete()
    scene.stop_beat()
    assert statuses() == ("critical", 2, 503)


def test_all_three_give_the_same_report(scene, client):
    scene.start(daily=entry()).run("14:00")
    report = health.report()
    assert report == json.loads(command("--json")[1]) == client.get(ROUTES[0], headers=BEARER).json()
    assert report["owner"] == {"name": "simulated", "last_seen": "2026-03-02T14:00:00+00:00"}
    assert list(report["jobs"][0]) == [
        *("name", "state", "severity", "reason"),
        *("last_run", "last_completed", "last_success", "last_degraded", "next_due"),
    ]
    assert (report["jobs"][0]["name"], report["jobs"][0]["next_due"]) == ("daily", "2026-03-03T14:00:00+00:00")


def test_a_name_stays_text_in_a_terminal_and_in_metrics(scene, client):
    name = 'tea"} 1\n\x1b[31m\\'
    scene.start(**{name: entry(task=tasks.moody)}).run("14:00")
    assert "\x1b" not in command()[1]
    found = samples(client.get(ROUTES[1], headers=BEARER))
    assert found["teei_job_severity", name] == found["teei_severity",] == 2
    assert found["teei_job_next_due_timestamp_seconds", name] == 1772546400
    assert (found["teei_owner_up",], found["teei_database_up",], found["teei_lane_seats", "pair"]) == (0, 1, 2)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("setting", "header"),
    [
        *(("open-sesame", sent) for sent in (None, "Bearer open", "Bearer öpen", "Basic open-sesame", "open-sesame")),
        *((unset, sent) for unset in ("", None) for sent in (None, "Bearer ", "Bearer None")),
    ],
)
def test_without_the_token_there_is_no_data(client, settings, route, setting, header):
    settings.HEALTH_TOKEN = setting
    response = client.get(route, headers={"Authorization": header} if header else {})
    assert (response.status_code, list(response.json())) == (401, ["error"])


def test_the_scheme_may_be_in_any_case(db, client):
    assert client.get(ROUTES[1], headers={"Authorization": " bearer  open-sesame "}).status_code == 200


def test_with_the_database_down_everything_says_so(transactional_db, postgres, client, monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    postgres.stop()
    try:
        status, printed = command()
        response, metrics = (client.get(route, headers=BEARER) for route in ROUTES)
    finally:
        postgres.start()
        connections.close_all()
    assert (status, response.status_code, response.json()["severity"]) == (2, 503, "critical")
    assert "The database cannot be reached" in printed
    assert "The database cannot be reached" in response.json()["problems"][0]["reason"]
    assert samples(metrics)["teei_database_up",] == 0


def test_the_command_gives_up_on_a_frozen_database(transactional_db, postgres, monkeypatch):
    monkeypatch.setattr("teei.health.management.commands.health.LONGEST_LOOK", 0.2)
    trees.send(trees.family(postgres.pid), signal.SIGSTOP)
    try:
        status, printed = command()
    finally:
        trees.send(trees.family(postgres.pid), signal.SIGCONT)
    until(lambda: "teei-watchdog" not in {thread.name for thread in threading.enumerate()})
    assert (status, "The database did not answer" in printed) == (2, True)


def test_a_task_module_that_cannot_be_imported_is_critical(db, tune):
    tune("loading tasks", lambda: import_module("tests.health.no_such_module"))
    status, printed = command()
    assert (status, "Health cannot be judged: ModuleNotFoundError" in printed) == (2, True)


def test_tables_that_were_never_migrated_are_critical(db):
    with connection.cursor() as cursor:
        cursor.execute("DROP TABLE teei_jobs_node")
    assert "may lack migrations" in health.report()["problems"][0]["reason"]


def everything():
    models = [*apps.get_app_config("teei_jobs").get_models(), *apps.get_app_config("django_celery_beat").get_models()]
    return {model: sorted(map(str, model.objects.values())) for model in models}


def test_reading_and_alerting_write_no_evidence_and_alert_once(scene, watch):
    scene.start(workers=False, daily=entry()).tick("14:02")
    before = everything()
    for _ in range(3):
        watch.watchdog.make_pass()
        watch.watchdog.finish()
        assert health.report()["jobs"][0]["state"] == "unknown"
    assert everything() == before
    assert len(watch.hook.received) == 1


def test_the_number_of_queries_is_fixed_and_verdicts_make_none(scene):
    counts = []
    for size in (1, 30):
        scene.start(**{f"task {n}": entry(HOURLY, tasks.moody, kwargs={}) for n in range(size)})
        tasks.set_mood("fail")
        scene.run("11:00").tick("12:00").tick("13:00")
        with CaptureQueriesContext(connection) as reading:
            taken = snapshot.take(scene.now)
        with CaptureQueriesContext(connection) as judging:
            assess(taken).as_dict()
        counts.append((len(reading), len(judging)))
    assert counts[0] == counts[1] == (counts[0][0], 0)
