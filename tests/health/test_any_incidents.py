"""Periodic tasks of one job go in and out of two errors at random, and so in and out of shared incidents."""

import random
from dataclasses import replace
from datetime import timedelta

import pytest
from celery.schedules import crontab

from teei.health.models import Alert, Incident
from teei.health.verdicts import assess
from teei.health.watchdog import tracking
from teei.jobs.reports import snapshot
from tests.health import tasks
from tests.health.scene import entry

TASKS, STEPS, PATIENCE = range(4), 30, timedelta(seconds=15)


def history(seed):
    """The seconds to each pass, and each task's error by then. All end well."""
    chance, errors = random.Random(seed), dict.fromkeys(TASKS)
    for _ in range(STEPS):
        changed = chance.sample(TASKS, chance.choice([1, 1, 2, 4]))
        errors = errors | {task: chance.choice([None, "E: down", "E: full"]) for task in changed}
        yield chance.choice([5, 5, 20, 60]), errors
    yield from [(3600, dict.fromkeys(TASKS))] * 3


@pytest.mark.parametrize(("seed", "guarded"), [(2, True), (14, True), (20, True), (2, False)])
def test_each_problem_has_an_incident_and_each_recovery_has_the_key_of_an_alert(
    scene, hook, monkeypatch, seed, guarded
):
    if not guarded:
        monkeypatch.setattr(Incident, "key_in_alerts", property(lambda incident: incident.key))
    scene.start("10:30", a=entry(crontab(0), tasks.sync, args=["a"]))
    tasks.set_errors(a="down")
    facts = snapshot.take(scene.run("11:00").now)
    (one,), now = (subject for subject in facts.subjects if subject.name == "a"), facts.now
    for seconds, errors in history(seed):
        now += timedelta(seconds=seconds)
        failing = [
            one._replace(key=f"cursor:{task}", name=f"t{task}", since=now, marker=one.marker._replace(error=error))
            for task, error in errors.items()
            if error
        ]
        found = assess(replace(facts, subjects=failing, now=now))
        found = replace(found, problems=[problem for problem in found.problems if problem.members])
        tracking.track(found, [], PATIENCE)
        current = Incident.objects.filter(closed_at=None, clear_since=None)
        assert {each.key for each in current} == {problem.key for problem in found.concerns()}

    assert not Incident.objects.filter(closed_at=None).exists()
    alerted, paired = set(), []
    for alert in Alert.objects.order_by("pk"):
        if alert.kind == Alert.Kind.RECOVERED:
            paired.append(alert.message["key"] in alerted)
            alerted.discard(alert.message["key"])
        else:
            alerted.add(alert.message["key"])
    assert all(paired) == guarded and any(paired)
