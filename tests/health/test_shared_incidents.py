"""Periodic tasks of one job that have one error are one incident."""

from dataclasses import replace
from datetime import timedelta

import pytest
from celery.schedules import crontab
from django.db import connection
from django.test.utils import CaptureQueriesContext

from teei.health import grouping, incidents
from teei.health.background import in_thread
from teei.health.models import Alert, Incident, Watch
from teei.health.verdicts import assess
from teei.health.watchdog import tracking
from teei.jobs import operations
from teei.jobs.reports import snapshot
from tests.health import tasks
from tests.health.scene import entry, instant
from tests.health.tasks import set_errors
from tests.health.watching import posted
from tests.support import driver

DOWN, OPENED, RECOVERED = "no answer for customer '{}'", ("opened", "failed"), ("recovered", "failed")


@pytest.fixture
def customers(scene):
    """Hourly: a on the hour, b a minute later, and c after that."""
    return scene.start("10:30", **{name: entry(crontab(n), tasks.sync, args=[name]) for n, name in enumerate("abc")})


@pytest.fixture
def ungrouped(monkeypatch):
    """A watchdog that gives each periodic task its own incident, as release 1 did."""

    def passes(watch, *times):
        with monkeypatch.context() as patch:
            patch.setattr(grouping, "groups", lambda keyed: {})
            return watch.at(*times)

    return passes


def still_open():
    return list(Incident.objects.filter(closed_at=None).order_by("key"))


def multiplied(facts, number, error="ConnectionError: customer {} timed out"):
    """The snapshot with that many copies of its failing task."""
    (one,) = (subject for subject in facts.subjects if subject.name == "a")
    copies = [
        one._replace(key=f"cursor:{n}", name=f"task-{n:04}", marker=one.marker._replace(error=error.format(n)))
        for n in range(number)
    ]
    return replace(facts, subjects=copies)


@pytest.mark.parametrize(("grouped", "incidents_opened"), [(True, 1), (False, 3)])
def test_tasks_that_fail_and_recover_one_by_one_are_one_alert_and_one_recovery(
    customers, watch, monkeypatch, grouped, incidents_opened
):
    if not grouped:
        monkeypatch.setattr(grouping, "shared_key", lambda subject, *_: subject.name)
    set_errors(all=DOWN)
    heard = [watch.at(customers.run(time).now) for time in ("11:00", "11:01", "11:02")]
    assert Incident.objects.count() == incidents_opened
    if grouped:
        (problem,) = customers.assess("11:03").problems
        assert (problem.name, problem.affected) == (tasks.sync.name, ("a", "b", "c"))
        assert problem.reason.startswith("3 of its periodic tasks have the same trouble. One is 'a': It has been fail")
        set_errors()
        heard += [watch.at(customers.run(time).now) for time in ("12:00", "12:01", "12:02")]
        assert heard == [[OPENED], [], [], [], [], [RECOVERED]]
        assert len({alert["key"] for alert in posted(watch.hook)}) == 1


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("OSError: customer 17 timed out after 3.2 s", "OSError: customer 4 timed out after 10 s", True),
        ("OSError: acme.example.org refused", "OSError: https://bolt.example.org/x refused", True),
        ("KeyError: 'acme'", 'KeyError: "it\'s"', True),
        ("OSError: can't reach ada@acme, won't retry", "OSError: can't reach bo@bolt, won't retry", True),
        ("OSError: disk full", "OSError: no route", False),
        ("a.Timeout: it failed", "a.Refused: it failed", False),
        ("out of tea.", "out of milk.", False),
    ],
)
def test_errors_that_differ_only_in_their_particulars_are_one(one, other, same):
    assert (grouping._gist(one) == grouping._gist(other)) == same


def test_another_error_or_another_job_is_another_incident(scene, watch):
    set_errors(all="down", c="disk full")
    pinned = {name: entry(task=tasks.sync, args=[name]) for name in "abc"}
    scene.start(**pinned, d=entry(task=tasks.leaky, args=[1]), e=entry(task=tasks.plain_leaky, args=[1])).run("14:00")
    assert watch.at("14:02") == [OPENED] * 4
    assert sorted(each.affected for each in still_open()) == [["a", "b"], ["c"], ["d"], ["e"]]


def test_a_pass_writes_no_more_for_thousands_of_tasks_than_for_a_few(customers, hook):
    set_errors(a="down")
    facts = snapshot.take(customers.run("11:00").now)

    def writes(number):
        Incident.objects.all().delete()
        with CaptureQueriesContext(connection) as queries:
            tracking.track(assess(multiplied(facts, number)), [], timedelta(0))
        assert (Incident.objects.count(), Alert.objects.count()) == (1, 1)
        return len(queries), sum(len(query["sql"]) for query in queries)

    (few, _), (many, size), (more, larger_size) = writes(3), writes(2000), writes(6000)
    assert (few, size) == (many, larger_size) == (more, size)
    assert Alert.objects.get().message["reason"].startswith("6,000 of its periodic tasks have")


def test_incidents_from_before_tasks_were_grouped_go_on_as_one_with_no_second_alert(customers, watch, ungrouped):
    set_errors(all=DOWN)
    customers.run("11:00", "11:01", "11:02")
    assert ungrouped(watch, "11:03") == [OPENED] * 3
    handled = Incident.objects.get(name="b")
    incidents.acknowledge(handled.pk, who="Ada", why="on it")
    assert watch.at("11:04", "11:05") == []
    (shared,) = still_open()
    assert (shared.pk, shared.acknowledged_by, shared.affected) == (handled.pk, "Ada", ["a", "b", "c"])
    assert Incident.objects.filter(merged_into=shared).count() == 2
    set_errors()
    customers.run("12:00", "12:01", "12:02")
    assert watch.at("12:03") == [RECOVERED]
    assert posted(watch.hook)[-1]["key"] == handled.key


def test_a_task_that_goes_in_and_out_of_a_shared_incident_is_alerted_once(customers, watch):
    heard = []
    for hour, error in zip(range(11, 15), ["disk full", "down"] * 2, strict=True):
        set_errors(all="down", c=error)
        customers.run(f"{hour}:00", f"{hour}:01", f"{hour}:02")
        heard += watch.at(f"{hour}:{20 - hour:02}")
    assert [kind for kind, _ in heard].count("opened") == Incident.objects.count() == 2


def test_a_recovery_says_so_if_its_tasks_now_have_another_error(customers, watch):
    set_errors(all="down")
    watch.at(customers.run("11:00", "11:01", "11:02").now)
    set_errors(all="disk full", c="")
    assert watch.at(customers.run("12:00", "12:01", "12:02").now) == [RECOVERED, OPENED]
    assert posted(watch.hook)[1]["reason"].endswith("Something else is now wrong with 'a' and 'b'.")


def test_a_recovery_says_so_if_its_job_was_only_paused(customers, watch):
    set_errors(all="down")
    watch.at(customers.run("11:00", "11:01", "11:02").now)
    operations.pause_job(tasks.sync.name, who="Ada")
    assert watch.at(driver.now()) == [RECOVERED]
    assert posted(watch.hook)[1]["reason"].endswith("not known to be mended: 'a', 'b' and 'c'.")


@pytest.mark.parametrize("guarded", [True, False])
@pytest.mark.parametrize("muted", ["silenced", "acknowledged"])
def test_muting_the_last_task_of_a_shared_incident_does_not_mute_the_others(
    customers, watch, monkeypatch, muted, guarded
):
    if not guarded:
        monkeypatch.setattr(incidents, "_narrow", lambda incident: None)
    for hour, errors in ((11, {"all": DOWN}), (12, {"a": DOWN})):
        set_errors(**errors)
        watch.at(customers.run(f"{hour}:00", f"{hour}:01", f"{hour}:02").now)
    (last,) = still_open()
    assert last.name == "a"
    if muted == "silenced":
        incidents.silence(last.pk, until=driver.now() + timedelta(days=7), who="Ada")
    else:
        incidents.acknowledge(last.pk, who="Ada")
    Incident.objects.update(announced="critical")  # Else its third failure would be news.
    set_errors(all=DOWN)
    assert len(watch.at(customers.run("13:00", "13:01", "13:02").now)) == guarded


def test_an_acknowledgement_lapses_if_it_was_of_one_task_and_stays_if_it_was_of_several(customers, watch):
    set_errors(all=DOWN)
    watch.at(customers.run("11:00").now)
    for minute, stays in ((1, ""), (2, "Ada")):
        incidents.acknowledge(still_open()[0].pk, who="Ada")
        watch.at(customers.run(f"11:0{minute}").now)
        assert [each.acknowledged_by for each in still_open()] == [stays]


def test_a_silence_of_one_task_does_not_swallow_the_failure_of_the_others(customers, watch):
    set_errors(all=DOWN)
    watch.at(customers.run("11:00").now)
    incidents.silence(still_open()[0].pk, until=driver.now() + timedelta(days=7), who="Ada")
    assert watch.at(customers.run("11:01", "11:02").now, "11:03") == [OPENED]
    set_errors(a=DOWN)
    assert watch.at(customers.run("12:00", "12:01", "12:02").now) == []
    assert [(each.name, each.silenced_by) for each in still_open()] == [("a", "Ada")]


def test_a_silence_of_a_shared_incident_holds_when_its_tasks_fail_again_one_by_one(customers, watch):
    set_errors(all=DOWN)
    watch.at(customers.run("11:00", "11:01", "11:02").now)
    incidents.silence(still_open()[0].pk, until=driver.now() + timedelta(days=7), who="Ada")
    for hour, errors in ((12, {}), (13, {"all": DOWN})):
        set_errors(**errors)
        assert [watch.at(customers.run(f"{hour}:0{minute}").now) for minute in range(3)] == [[], [], []]
    assert list(Incident.silences(customers.now)) == still_open()
    assert incidents.unsilence(Incident.objects.earliest("opened_at").pk, who="Bo") == ""
    assert watch.at("13:03") == [OPENED]


@pytest.mark.parametrize("guarded", [True, False])
def test_two_watchdogs_at_once_open_one_incident_and_the_slower_does_not_close_it(
    customers, hook, monkeypatch, guarded
):
    if not guarded:
        monkeypatch.setattr(Watch, "ALIVE_FOR", timedelta(0))
    before = customers.assess("10:59:59")
    set_errors(all=DOWN)
    failing = customers.run("11:00", "11:01", "11:02").assess("11:02")
    failing = replace(failing, snapshot=replace(failing.snapshot, now=instant("11:00:01")))
    for twin in [in_thread(lambda: tracking.track(failing, [], timedelta(0))) for _ in range(2)]:
        twin.result(60)
    tracking.track(before, [], timedelta(0))
    assert Incident.objects.get().affected == ["a", "b", "c"]
    assert sorted(Alert.objects.values_list("kind", flat=True)) == ["opened"] + ["recovered"] * (not guarded)


def test_the_last_pass_is_that_of_a_watchdog_of_either_release(scene, watch):
    scene.start()
    watch.at("10:01")
    assert Watch.last_pass_here() == instant("10:01")
    Watch.objects.update(last_pass=instant("10:05"))
    assert Watch.last_pass_here() == instant("10:05")
