import pytest

from .helpers import at, cron


@pytest.mark.parametrize(
    ("line", "first", "last", "next_period"),
    [
        ("1-59/5 * * * *", "2026-06-01T12:05", "2026-06-01T12:09", "2026-06-01T12:10"),
        ("40 * * * *", "2026-06-01T12:00", "2026-06-01T12:59", "2026-06-01T13:00"),
        ("0 6,18 * * *", "2026-06-01T00:00", "2026-06-01T11:59", "2026-06-01T12:00"),
        ("40 3 * * *", "2026-06-01T00:00", "2026-06-01T23:59", "2026-06-02T00:00"),
        ("0 7 * * mon-fri", "2026-06-01T00:00", "2026-06-01T23:59", "2026-06-02T00:00"),
        ("0 7 * * wed", "2026-06-01T00:00", "2026-06-07T23:59", "2026-06-08T00:00"),
        ("0 7 15 * *", "2026-06-01T00:00", "2026-06-30T23:59", "2026-07-01T00:00"),
        ("0 7 1 */3 *", "2026-04-01T00:00", "2026-06-30T23:59", "2026-07-01T00:00"),
        ("0 7 29 2 *", "2026-01-01T00:00", "2026-12-31T23:59", "2027-01-01T00:00"),
    ],
)
def test_a_period_is_the_shortest_gap_on_the_local_calendar(line, first, last, next_period):
    timetable = cron(line, "Asia/Kolkata")
    assert timetable.same_period(at(f"{first}+05:30"), at(f"{last}+05:30"))
    assert not timetable.same_period(at(f"{last}+05:30"), at(f"{next_period}+05:30"))


def test_the_repeated_hour_is_two_periods_of_an_hourly_job_and_one_of_a_daily_job():
    twice = at("2026-10-25T02:30+02:00"), at("2026-10-25T02:30+01:00")
    assert not cron("30 * * * *", "Europe/Berlin").same_period(*twice)
    assert cron("30 2 * * *", "Europe/Berlin").same_period(*twice)


@pytest.mark.parametrize("line", ["*/7 * * * *", "0,1 9 * * *", "0 1,23 * * *", "0 0 1,29 1 *", "0 0 13 * 5"])
def test_two_slots_of_one_timetable_never_share_a_period(line):
    timetable, slot = cron(line, "Europe/Berlin"), at("2026-10-24T20:00")
    for _ in range(100):
        slot = timetable.after(slot)
        assert not timetable.same_period(slot, timetable.after(slot))
