"""Cron slots against an implementation that shares nothing with them: a daemon that reads the clock every minute."""

import random
from datetime import UTC, datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo

import pytest

from .helpers import at, cron

MINUTE = timedelta(minutes=1)
CHANGES = [
    ("UTC", "2028-02-29"),
    ("Europe/Berlin", "2026-03-29"),
    ("Europe/Berlin", "2026-10-25"),
    ("America/New_York", "2026-03-08"),
    ("America/New_York", "2026-11-01"),
    ("Asia/Kathmandu", "2026-12-31"),
    ("Australia/Lord_Howe", "2026-04-05"),  # By half an hour.
    ("Australia/Lord_Howe", "2026-10-04"),
    ("Pacific/Chatham", "2026-09-27"),  # At a quarter to three.
    ("America/Santiago", "2025-04-06"),  # Midnight becomes 23:00.
    ("America/Santiago", "2025-09-07"),  # There is no midnight.
    ("America/Nuuk", "2025-03-29"),  # 23:00 becomes the next day.
    ("America/St_Johns", "2010-11-07"),  # 00:01 becomes the day before.
    ("Antarctica/Troll", "2025-10-26"),  # By two hours.
    ("Pacific/Apia", "2011-12-30"),  # A whole day never happened.
]


@cache
def clock_readings(zone, day):
    instants = [at(f"{day}T00:00") + minutes * MINUTE for minutes in range(-3 * 1440, 3 * 1440)]
    return [(instant, instant.astimezone(ZoneInfo(zone)).replace(tzinfo=None)) for instant in instants]


def walk(readings, fields, fixed):
    minutes, hours, days, months, weekdays = fields

    def matches(wall):
        time_fits = wall.minute in minutes and wall.hour in hours
        return time_fits and wall.day in days and wall.month in months and wall.isoweekday() % 7 in weekdays

    handled = readings[0][1] - MINUTE
    for instant, wall in readings:
        fire = not fixed and matches(wall)
        while fixed and handled < wall:  # Catches up after a jump forward, and waits after a jump back.
            handled += MINUTE
            fire = fire or matches(handled)
        if fire:
            yield instant


def random_field(rng, low, high, likely, star):
    """A field's text and, worked out apart from any parser, its values."""
    every = list(range(low, high + 1))
    if rng.random() < star:
        step = rng.choice([1, 1, 1, 2, 3, 7])
        return ("*" if step == 1 else f"*/{step}"), set(every[::step])
    if rng.random() < 0.6:
        values = rng.sample(likely, rng.randint(1, 3))
        return ",".join(map(str, values)), set(values)
    first, length, step = rng.choice(likely), rng.randint(1, len(every)), rng.choice([1, 1, 2, 5])
    around = (every * 2)[first - low :][:length]
    return f"{first}-{around[-1]}/{step}", set(around[::step])


def random_line(rng, day):
    near = [at(f"{day}T00:00") + timedelta(days=shift) for shift in (-1, 0, 1)]
    texts, fields = zip(
        random_field(rng, 0, 59, [0, 1, 15, 29, 30, 45, 59], star=0.2),
        random_field(rng, 0, 23, [0, 1, 2, 3, 4, 22, 23], star=0.2),
        random_field(rng, 1, 31, [date.day for date in near], star=0.7),
        random_field(rng, 1, 12, [date.month for date in near], star=0.7),
        random_field(rng, 0, 6, [date.isoweekday() % 7 for date in near], star=0.7),
        strict=True,
    )
    fixed = "*" not in texts[0] + texts[1] and len(fields[1]) < 24
    return " ".join(texts), fields, fixed


@pytest.mark.parametrize(("zone", "day"), CHANGES)
def test_every_question_gets_the_answer_of_the_walk(zone, day):
    rng, readings, compared = random.Random(f"{zone} {day}"), clock_readings(zone, day), 0
    start, end = readings[1440][0], readings[-1][0]
    for _ in range(40):
        line, fields, fixed = random_line(rng, day)
        if min(fields[2]) > 29 and len(fields[3]) < 3:
            continue  # Might be 31 April.
        timetable = cron(line, zone)
        slots = [slot for slot in walk(readings, fields, fixed) if slot > start]
        assert list(timetable.between(start, end)) == slots, line
        compared += len(slots)
        for _ in range(25 if slots else 0):
            a, b = sorted(
                rng.choice(slots) + timedelta(seconds=rng.choice([0, 1e-6, -1e-6, 1800, -3000])) for _ in "ab"
            )
            if not slots[0] < a <= b < slots[-1]:
                continue
            inside = [slot for slot in slots if a < slot <= b]
            local = a.astimezone(ZoneInfo(zone))
            assert timetable.after(local) == min(slot for slot in slots if slot > a), (line, a)
            assert timetable.before(local) == max(slot for slot in slots if slot < a), (line, a)
            assert timetable.span(local, b) == ((inside[0], inside[-1], len(inside)) if inside else None), (line, a, b)
    assert compared > 500


def test_rare_dates_are_found_in_both_directions():
    rng = random.Random(1)
    days = [datetime(1990, 1, 1, 12, tzinfo=UTC) + timedelta(days=n) for n in range(365 * 90)]
    for month, day in [(2, 29), (1, 31), (12, 1), (3, 1), (2, 28), (4, 30)]:
        weekday = rng.randrange(7)
        slots = [d for d in days if (d.month, d.day, d.isoweekday() % 7) == (month, day, weekday)]
        timetable = cron(f"0 12 {day} {month} {weekday}")
        assert list(timetable.between(days[0] - MINUTE, days[-1])) == slots
        assert [timetable.before(slot) for slot in slots[1:]] == slots[:-1]
