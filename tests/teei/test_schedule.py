import re
from collections import defaultdict
from datetime import timedelta
from itertools import combinations

import pytest
from celery import current_app
from celery.schedules import crontab

from teei.jobs.beat import Scheduler
from teei.jobs.models import Cursor, Run
from teei.jobs.policies import registry
from teei.schedule import GROUPS, PINNED
from tests.support.engine import SimulatedBeat, at
from tests.teei.environments import load

pytestmark = pytest.mark.django_db(transaction=True)

# Written out again, so that a change to the table has to be made twice. Minutes are counted from midnight.
MINUTES = {
    "maintenance": range(0, 1440, 15),
    "lessons": range(1, 1440, 5),
    "lifecycle": range(3, 1440, 15),
    "rounds": range(0, 1440, 5),
    "digest": [6 * 60 + 2],
    "partner": [2 * 60 + 7],
    "pruning": [3 * 60 + 9],
}
TABLE = {
    "maintenance": """tutoring-settle-attendance mentorship-settle-attendance tutoring-expire-requests
        tutoring-extend-recurring-bookings tutoring-win-back-learners tutoring-delete-recordings
        site-check-stale-jobs""",
    "lessons": """tutoring-create-rooms tutoring-send-reminders mentorship-send-reminders tutoring-retry-pushes
        tutoring-clean-up-rooms mentorship-clean-up-rooms""",
    "lifecycle": """tutoring-deliver-lifecycle-emails site-probe-database site-probe-broker site-probe-web
        site-probe-calendars""",
    "rounds": "probe-round site-monitor-programmes",
    "digest": "tutoring-send-digests",
    "partner": "evenhall-sync",
    "pruning": "probe-prune-snapshots",
}
SCHEDULE_OF = {name: schedule for schedule, names in TABLE.items() for name in names.split()}
PROGRAMME_SCHEDULES = {"maintenance": 4, "lessons": 4, "lifecycle": 2}
MIDNIGHT = at("2026-03-02 00:00")


def owned(settings, **variables):
    """What the real scheduler owns after starting with the real settings of that environment."""
    loaded = load(JOBS_ARMED="*", **variables)
    for name in ("JOBS_ARMED", "JOBS_DEPLOYMENT", "JOBS_OWNER", "CELERY_BEAT_SCHEDULE"):
        setattr(settings, name, loaded[name])
    scheduler = Scheduler(current_app._get_current_object())
    try:
        for _ in range(3):
            scheduler.tick()
        return set(loaded["CELERY_BEAT_SCHEDULE"]), set(Cursor.objects.values_list("name", flat=True))
    finally:
        scheduler.close()


@pytest.mark.parametrize("deployment", ["", "language", "mentorship", "another"])
@pytest.mark.parametrize("environment", ["production", "staging", "preview"])
def test_only_the_language_programme_in_production_or_staging_owns_the_table(settings, broker, environment, deployment):
    pinned, cursors = owned(settings, ENVIRONMENT=environment, JOBS_DEPLOYMENT=deployment)
    if environment != "preview" and deployment in ("", "language"):
        assert pinned == set(SCHEDULE_OF)
        assert {name for name in cursors if not name.startswith("teei")} == pinned
    else:
        assert pinned == cursors == set()


def test_each_entry_has_its_own_job_in_its_schedules_lane():
    assert len({entry["task"] for entry in PINNED.values()} & set(registry.jobs())) == len(PINNED)
    policies = {name: registry.policy(entry["task"]) for name, entry in PINNED.items()}
    for name, policy in policies.items():
        assert (policy.lane or None) == (SCHEDULE_OF[name] if SCHEDULE_OF[name] in PROGRAMME_SCHEDULES else None), name
        assert (policy.deployment == "mentorship") == name.startswith("mentorship-"), name
    assert {policy.group for policy in policies.values()} == set(GROUPS)
    assert load()["JOBS_LANES"].items() >= PROGRAMME_SCHEDULES.items()


def simulate(table, minutes):
    """The minutes at which the real owner gives each entry a run."""
    slots = defaultdict(set)
    beat = SimulatedBeat(table).tick(MIDNIGHT - timedelta(seconds=1))
    # No entry has two slots within five minutes. If one did, it would lose a run here, and the test would fail.
    for minute in range(4, minutes, 5):
        beat.owner.make_pass(MIDNIGHT + timedelta(minutes=minute))
        # Runs that no worker takes are folded into ranges of skips, so each is read as it appears.
        for name, slot in Run.objects.filter(outcome=None, skip=None, cursor__name__in=table).values_list(
            "cursor__name", "slot"
        ):
            slots[name].add((slot - MIDNIGHT) / timedelta(minutes=1))
    return slots


def check_no_collisions(slots):
    """Every entry that runs in a programme's lane counts, whatever its schedule."""
    schedules = {
        frozenset(minutes): name
        for name, minutes in slots.items()
        if SCHEDULE_OF.get(name, "lessons") in PROGRAMME_SCHEDULES
    }
    collisions = [
        f"{int(minute // 60):02}:{int(minute % 60):02} {' and '.join(sorted([schedules[a], schedules[b]]))}"
        for a, b in combinations(schedules, 2)
        for minute in a & b
    ]
    assert not collisions, "\n".join(sorted(collisions))


def test_over_a_day_each_job_gets_its_own_slots_and_the_programme_schedules_never_meet():
    slots = simulate(load()["CELERY_BEAT_SCHEDULE"], 1440)
    assert slots == {name: set(MINUTES[schedule]) for name, schedule in SCHEDULE_OF.items()}
    check_no_collisions(slots)


def test_a_seven_minute_schedule_fails_the_same_check_which_lists_the_collisions():
    table = {**PINNED, "sevens": {"task": "teei.tutoring.tasks.create_rooms", "schedule": crontab(minute="*/7")}}
    with pytest.raises(AssertionError) as failure:
        check_no_collisions(simulate(table, 60))
    assert re.findall(r"(\d\d:\d\d) .*sevens", str(failure.value).partition("assert not")[0]) == [
        "00:00",
        "00:21",
        "00:56",
    ]
