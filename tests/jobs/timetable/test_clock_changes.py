from datetime import UTC

import pytest

from .helpers import at, cron

AUTUMN = at("2026-10-24T23:59:59+02:00"), at("2026-10-25T23:59:59+01:00")
SPRING = at("2026-03-28T23:59:59+01:00"), at("2026-03-29T23:59:59+02:00")


def berlin(line, day):
    return list(cron(line, "Europe/Berlin").between(*day))


@pytest.mark.parametrize("line", ["0 * * * *", "0 0-23 * * *", "@hourly"])
def test_an_hourly_job_follows_real_time(line):
    assert (len(berlin(line, AUTUMN)), len(berlin(line, SPRING))) == (25, 23)


def test_a_job_in_the_repeated_hour_runs_on_the_first_pass():
    assert berlin("30 2 * * *", AUTUMN) == [at("2026-10-25T02:30+02:00")]


def test_a_job_in_the_missing_hour_runs_when_the_clock_jumps():
    assert berlin("30 2 * * *", SPRING) == [at("2026-03-29T03:00+02:00")]


def test_slots_that_land_on_one_instant_are_one():
    assert berlin("0,30 2,3 * * *", SPRING) == [at("2026-03-29T03:00+02:00"), at("2026-03-29T03:30+02:00")]


def test_a_wildcard_minute_follows_real_time_inside_its_hour():
    assert (len(berlin("*/30 2 * * *", AUTUMN)), len(berlin("*/30 2 * * *", SPRING))) == (4, 0)


def test_asked_inside_the_repeated_hour_the_next_slot_is_tomorrow():
    slot = cron("30 2 * * *", "Europe/Berlin").after(at("2026-10-25T02:10+01:00"))
    assert slot == at("2026-10-26T02:30+01:00")
    assert slot.tzinfo is UTC


def test_a_year_of_minutes_is_counted_across_both_changes():
    span = cron("* * * * *", "Europe/Berlin").span(at("2026-01-01T00:00"), at("2027-01-01T00:00"))
    assert span == (at("2026-01-01T00:01"), at("2027-01-01T00:00"), 365 * 1440)
