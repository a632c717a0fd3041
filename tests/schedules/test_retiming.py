"""The old timing has the slots up to the call and the new one those after it, whenever an owner comes to look."""

import random
from datetime import timedelta
from functools import partial

import pytest
from django_celery_beat.clockedschedule import clocked

from tests.club.tasks import every_slot
from tests.schedules.helpers import put, slots, today
from tests.support import driver
from tests.support.controls import must_fail
from tests.support.engine import SimulatedBeat

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.mark.parametrize("is_seen_at_once", [True, False])
@pytest.mark.parametrize(
    ("was", "becomes", "time", "expected"),
    [
        (10, 9, "08:59:59", ["09:00"]),
        (9, 10, "08:59:59", ["10:00"]),
        (9, 10, "09:30", ["09:00", "10:00"]),
        (18, 9, "12:00", []),
    ],
)
def test_a_new_timing_neither_doubles_nor_drops_a_slot(was, becomes, time, expected, is_seen_at_once):
    put("08:00", f"0 {was} * * *", task=every_slot)
    beat = SimulatedBeat().tick(today("08:00"))
    put(time, f"0 {becomes} * * *", task=every_slot)
    if is_seen_at_once:
        beat.tick(today(time))
    beat.tick(today("23:00"))
    assert slots() == expected


def test_without_the_time_of_the_call_a_late_owner_keeps_the_old_timing(remove_guard, request):
    remove_guard("noting when code retimed")
    case = {"was": 10, "becomes": 9, "time": "08:59:59", "expected": ["09:00"], "is_seen_at_once": False}
    must_fail(partial(test_a_new_timing_neither_doubles_nor_drops_a_slot, **case), request)


def test_a_slot_between_a_first_call_and_the_owners_look_is_kept():
    beat = SimulatedBeat().tick(today("08:00"))
    put("08:59:59", "0 9 * * *")
    beat.tick(today("09:00:30"))
    assert slots() == ["09:00"]


def test_a_one_off_runs_once_at_each_time_that_it_reaches(worker):
    put("08:00", clocked(today("09:00")))
    beat = SimulatedBeat().tick(today("08:00"))
    put("08:30", clocked(today("10:00")))
    beat.tick(today("10:00"))
    worker.run_due()
    assert not put("10:01", clocked(today("10:00")))
    beat.tick(today("10:02"))
    put("10:03", clocked(today("11:00")))
    beat.tick(today("12:00"))
    assert slots() == ["10:00", "11:00"]


def test_any_retimings_give_each_timing_its_own_slots():
    for seed in range(6):
        chance, now, expected = random.Random(seed), today("00:00:30"), []
        driver.forget_everything()
        put("00:00", "@yearly", task=every_slot)
        beat = SimulatedBeat().tick(today("00:00"))
        for _ in range(8):
            step, end = chance.choice([2, 3, 5, 10]), now + timedelta(minutes=chance.randint(1, 25))
            put(f"{now:%T}", f"*/{step} * * * *", task=every_slot)
            beat.tick(now + (end - now) * chance.random())
            while now < end:
                now += timedelta(minutes=1)
                expected += [f"{now:%H:%M}"] * (now.minute % step == 0)
        beat.tick(now)
        assert slots() == expected, seed
