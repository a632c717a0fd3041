import random
import sys
from datetime import timedelta
from itertools import pairwise

import pytest
from celery.schedules import solar as celery_solar

from teei.jobs.timetable import BadSchedule, parse
from teei.jobs.timetable.solar import EVENTS

from .helpers import at

ANCHOR = at("2026-10-25T00:00")
TICK = timedelta(microseconds=1)


def interval(seconds):
    return parse({"kind": "interval", "seconds": seconds, "anchor": ANCHOR.isoformat(), "zone": "Europe/Berlin"})


def solar(event, latitude, longitude):
    return parse({"kind": "solar", "event": event, "latitude": latitude, "longitude": longitude, "zone": "UTC"})


@pytest.mark.parametrize("seconds", [0.1, 2.5, 3600, 7 * 86400])
def test_an_interval_steps_both_ways_from_its_anchor(seconds):
    rng, timetable = random.Random(seconds), interval(seconds)
    slots = [ANCHOR + k * timedelta(seconds=seconds) for k in range(-30, 30)]
    for _ in range(100):
        a, b = sorted(rng.choice(slots[1:-1]) + rng.randint(-1, 1) * TICK for _ in "ab")
        inside = [slot for slot in slots if a < slot <= b]
        assert timetable.after(a.astimezone(timetable.zone)) == min(slot for slot in slots if slot > a)
        assert timetable.before(a) == max(slot for slot in slots if slot < a)
        assert list(timetable.between(a, b)) == inside
        assert timetable.span(a, b) == ((inside[0], inside[-1], len(inside)) if inside else None)


def test_a_year_of_seconds_is_counted():
    assert interval(1).span(ANCHOR, ANCHOR + timedelta(days=365)).count == 365 * 86400


@pytest.mark.parametrize("seconds", [0, -5, float("nan"), float("inf"), "often"])
def test_an_interval_that_is_not_a_length_of_time_is_refused(seconds):
    with pytest.raises(BadSchedule):
        interval(seconds)


def test_an_interval_is_worded_in_its_largest_whole_unit():
    words = [interval(seconds).words() for seconds in (2.5, 60, 90, 36000, 86400)]
    assert words == ["Every 2.5 seconds", "Every minute", "Every 90 seconds", "Every 10 hours", "Every day"]


def test_a_clocked_schedule_has_one_slot():
    timetable = parse({"kind": "clocked", "at": ANCHOR.isoformat(), "zone": "UTC"})
    assert (timetable.after(ANCHOR - TICK), timetable.after(ANCHOR)) == (ANCHOR, None)
    assert (timetable.before(ANCHOR + TICK), timetable.before(ANCHOR)) == (ANCHOR, None)
    assert timetable.span(ANCHOR - TICK, ANCHOR) == (ANCHOR, ANCHOR, 1)


def test_a_polled_schedule_has_no_slots():
    timetable = parse({"kind": "polled", "class": "club.schedules.WhenDirty", "zone": "UTC"})
    assert timetable.span(ANCHOR, ANCHOR + timedelta(days=9)) is timetable.before(ANCHOR) is None


@pytest.mark.parametrize("event", EVENTS)
@pytest.mark.parametrize("place", [(52.5, 13.4), (-36.8, 174.8), (21.3, -157.9)])
def test_a_solar_slot_is_celerys_and_the_same_from_wherever_it_is_asked(event, place):
    timetable, rng = solar(event, *place), random.Random(event)
    slots = list(timetable.between(ANCHOR, ANCHOR + timedelta(days=5)))
    assert len(slots) == 5
    for previous, slot in pairwise(slots):
        asked = previous + (slot - previous) * rng.uniform(0.01, 0.99)
        assert timetable.after(asked) == timetable.after(slot - TICK) == slot
        assert timetable.before(asked) == timetable.before(slot) == previous
        theirs = celery_solar(event, *place, nowfun=lambda asked=asked: asked).remaining_estimate(asked)
        assert abs(asked + theirs - slot) < timedelta(seconds=2)


def test_sunrise_waits_out_the_polar_night():
    svalbard = solar("sunrise", 78.2, 15.6)
    assert svalbard.after(at("2026-12-01T00:00")).strftime("%Y-%m") == "2027-02"
    assert svalbard.before(at("2026-12-01T00:00")).strftime("%Y-%m") == "2026-10"


def test_without_ephem_a_solar_schedule_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "ephem", None)
    with pytest.raises(BadSchedule, match="pip install ephem"):
        solar("sunset", 1, 2)
