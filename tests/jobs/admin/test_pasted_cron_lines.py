"""Lines from a crontab file, or in another scheduler's dialect."""

import random
import re
from datetime import timedelta
from itertools import pairwise

import pytest
from django_celery_beat.models import PeriodicTask

from teei.jobs.schedule.cron_text import read
from teei.jobs.timetable import BadSchedule
from tests.support.engine import at
from tests.support.unguarded import REMOVALS, replaced

from .helpers import TASKS, submit

REMOVALS["dropping a comment"] = replaced("timetable.cronline.COMMENT", re.compile("(?!)"))
REMOVALS["knowing an interval"] = replaced("timetable.every.ASKS", re.compile("(?!)"))


def refusal(typed):
    with pytest.raises(BadSchedule) as refused:
        read(typed, "UTC")
    return str(refused.value)


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("0 3 * * * # nightly", "0 3 * * *"),
        ("0 3 * * *#1 job, Europe/Berlin", "0 3 * * *"),
        ("@daily\t# it's /usr/bin/backup", "0 0 * * *"),
        ('"0 3 * * *" Europe / Berlin # nightly', "0 3 * * * Europe/Berlin"),
        ("\u201c0 3 * * 1\u20145\u201d", "0 3 * * 1-5"),
        ("CRON_TZ='Asia/Tokyo' * /5 9 -17 * * *", "*/5 9-17 * * * Asia/Tokyo"),
    ],
)
def test_a_comment_and_what_else_pasting_brings_are_ignored(typed, clean):
    assert read(typed, "UTC").words() == read(clean, "UTC").words()


@pytest.mark.parametrize(
    ("typed", "reason"),
    [
        ("0 3 * * * /usr/bin/backup --all", "looks like a command. Leave that out"),
        ("0 3 * * mon root cd /app && ./run", "looks like a command"),
        ("0 3 * * * monitor.sh", "looks like a command"),
        ("@daily python manage.py clearsessions", "looks like a command"),
        ("0 3 * * * Europe/Berlin /bin/true", "looks like a command"),
        ("TZ=UTC 0 3 * * * backup", "looks like a command"),
        ("0 3 * * * backup", "or UTC. Or is it a command?"),
        ("TZ=UTC 0 3 * * * Europe/Berlin", "a time zone twice"),
        ("0 3 * * * UTC+5:30", "It is an offset. Name a place"),
        ("0 3 * * * CEST", "Did you mean Europe/Berlin?"),
        ("0 3 * * Europe/Berlin", "'0 3 * *' has 4"),
        ("0 0 3 * * * UTC", "has 6. Leave out any seconds"),
        ("# 0 3 * * *", "only a comment"),
        ("0 3 * * mon#1", "no L, W or #"),
        ("daily", "Write @daily"),
        ("@every 1h30m", "at that pace, so leave the line empty and choose an interval"),
        ("@every 7m", "at that pace"),
        ("@every 30s", "at that pace"),
        ("every monday at 9 am", "Write five fields"),
    ],
)
def test_a_refusal_names_the_real_cause(typed, reason):
    assert reason in refusal(typed)


@pytest.mark.parametrize(("offset", "hours"), [("UTC+2", 2), ("gmt - 5", -5), ("+02:00", 2), ("-0800", -8)])
def test_the_zone_offered_for_an_offset_has_that_offset(offset, hours):
    offered = refusal(f"0 3 * * * {offset}").partition("or write ")[2].split()[0]
    assert read(f"0 3 * * * {offered}", "UTC").zone.utcoffset(at("2026-07-01 00:00")) == timedelta(hours=hours)


@pytest.mark.parametrize(
    ("typed", "minutes"), [("@every 5m", 5), ("@every 120m", 120), ("Every hour", 60), ("rate(1 day)", 1440)]
)
def test_the_line_offered_for_an_interval_keeps_that_pace(typed, minutes):
    offered = refusal(typed).partition("Write '")[2].partition("'")[0]
    slots = read(offered, "UTC").between(at("2026-03-02 00:00"), at("2026-03-05 00:00"))
    assert {later - earlier for earlier, later in pairwise(slots)} == {timedelta(minutes=minutes)}


def test_control_without_those_readings_a_line_is_refused_for_the_wrong_reason(remove_guard):
    remove_guard("dropping a comment", "knowing an interval")
    assert "has 7" in refusal("0 3 * * * # nightly")
    assert "*/5" not in refusal("@every 5m")


def test_any_text_is_read_or_refused():
    rng, accepted = random.Random(5), 0
    pieces = ["#", "'", "/", "-", "+", "utc", "tz=", "every", "@every", "9" * 30, "2", "m", "mon", "\0", "²", " ", " "]
    for _ in range(500):
        try:
            read(rng.choice(["", "0 3 * * * ", "@daily "]) + "".join(rng.choices(pieces, k=rng.randint(1, 4))), "UTC")
        except BadSchedule:
            continue
        accepted += 1
    assert accepted > 10


@pytest.mark.django_db
def test_the_form_saves_a_commented_line_and_explains_an_interval(admin_client):
    def add(cron):
        return submit(admin_client, f"{TASKS}add/", name="digest", task="tests.club.tasks.note", cron=cron)

    assert "*/5 * * * *" in add("@every 5m").text
    assert not PeriodicTask.objects.exists()
    add("0 3 * * * # nightly")
    assert PeriodicTask.objects.get().crontab.hour == "3"
