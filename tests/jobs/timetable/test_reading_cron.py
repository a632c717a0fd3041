import random

import pytest
from celery.schedules import crontab
from django_celery_beat import validators

from teei.jobs.timetable import BadSchedule, cron_fields, parse
from teei.jobs.timetable.cronline import CronLine

from .helpers import at, cron


def meaning(line):
    return [set(field.numbers) for field in CronLine.read(line)]


def celerys(line):
    minute, hour, day_of_month, month, day_of_week = line.split()
    return crontab(minute, hour, day_of_week, day_of_month, month)


def celerys_meaning(schedule):
    return [schedule.minute, schedule.hour, schedule.day_of_month, schedule.month_of_year, schedule.day_of_week]


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("0 0 * * 7", "0 0 * * 0"),
        ("0 0 * * 1-7", "0 0 * * *"),
        ("0 0 * * 0-7", "0 0 * * *"),
        ("0 0 * * 7-7", "0 0 * * 0"),
        ("0 0 * * 5-7", "0 0 * * 0,5,6"),
        ("0 0 * * 7-2", "0 0 * * 0,1,2"),
        ("0 0 * * 1-7/2", "0 0 * * 0,1,3,5"),
        ("0 0 * * mon-FRI", "0 0 * * 1-5"),
        ("0 0 * * mon-sun", "0 0 * * *"),
        ("0 0 * * fri-mon", "0 0 * * 0,1,5,6"),
        ("0 0 * * Tuesday,thurs", "0 0 * * 2,4"),
        ("0 0 1 JAN,september *", "0 0 1 1,9 *"),
        ("0 0 1 nov-feb *", "0 0 1 1,2,11,12 *"),
        ("0 22-2 * * *", "0 0,1,2,22,23 * * *"),
        ("5/15 * * * *", "5,20,35,50 * * * *"),
        ("*/90 * * * *", "0 * * * *"),
        ("05 09 ? * *", "5 9 * * *"),
        ("  0 , 30\t9 - 11  *\N{NO-BREAK SPACE}* *\r\n", "0,30 9-11 * * *"),
        ('"0 9 * * 1\N{EN DASH}5"', "0 9 * * 1-5"),
        ("[0, 30] {9} * * *", "0,30 9 * * *"),
        (" @Daily ", "0 0 * * *"),
        ("@weekly", "0 0 * * sun"),
        ("@annually", "0 0 1 1 *"),
    ],
)
def test_what_people_type_is_read_and_respelled_for_stock_beat(typed, clean):
    expected = celerys_meaning(celerys(clean))
    respelled = str(CronLine.read(typed))
    assert meaning(typed) == expected
    assert celerys_meaning(celerys(respelled)) == expected
    validators.crontab_validator(respelled)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("0 0 30 2 *", "never fire: there is no day 30 in February"),
        ("0 0 31 apr,jun *", "never fire: there is no day 31 in April or June"),
        ("", "has 0"),
        ("0 0 * *", "has 4"),
        ("0 0 12 * * ?", "Leave out any seconds"),
        ("60 * * * *", "minute field cannot take '60'. Use 0 to 59"),
        ("0 24 * * *", "hour field cannot take '24'"),
        ("0 0 0 * *", "day of month field cannot take '0'"),
        ("0 0 * * 8", "day of week field cannot take '8'"),
        ("0 0 * mon *", "month field cannot take 'mon'"),
        ("0 0 * * monkey", "cannot take 'monkey'"),
        ("1-5-9 * * * *", "cannot take '1-5-9'"),
        ("1,,2 * * * *", "has a gap"),
        ("*/0 * * * *", "step of 0"),
        ("0 0 L * *", "no L, W or #"),
        ("0 0 * * mon#1", "no L, W or #"),
        ("@reboot", "@hourly, @daily"),
        ("1," * 600, "1000 characters"),
    ],
)
def test_a_bad_line_is_refused_with_its_reason(line, reason):
    with pytest.raises(BadSchedule, match=reason):
        cron(line)


def test_any_text_is_refused_or_means_the_same_to_celery():
    rng, accepted = random.Random(7), 0
    pieces = ["*", "*", "-", "/", ",", "0", "1", "2", "5", "7", "07", "12", "31", "sun", "FRI", "dec", "x", "²", "?"]
    for _ in range(6000):
        fields = ["*"] * 5
        fields[rng.randrange(5)] = "".join(rng.choices(pieces, k=rng.randint(1, 5)))
        try:
            line = CronLine.read(" ".join(fields))
        except BadSchedule:
            continue
        accepted += 1
        assert celerys_meaning(celerys(str(line))) == meaning(" ".join(fields)) == meaning(str(line))
        assert cron(str(line)).words()
        validators.crontab_validator(str(line))
    assert accepted > 500


def test_both_day_fields_must_match_and_the_words_say_so():
    timetable = cron("0 0 13 * 5")
    assert timetable.after(at("2026-03-13T00:00")) == at("2026-11-13T00:00")
    assert timetable.words() == "At 00:00 on the 13th day of every month, but only if that day is a Friday (UTC)"


def test_a_day_of_the_month_has_its_own_ending():
    days = {11: "11th", 12: "12th", 13: "13th", 21: "21st", 22: "22nd", 23: "23rd", 24: "24th", 31: "31st"}
    assert {day: cron(f"0 0 {day} * *").words().split()[4] for day in days} == days


def test_the_words_tell_what_an_uneven_step_really_does():
    assert cron("*/45 * * * *").words() == "At minutes 0 and 45 of every hour (UTC)"


@pytest.mark.parametrize(
    ("schedule", "fields"),
    [
        (crontab(minute="*/5"), ("*/5", "*", "*", "*", "*")),
        (crontab(0, 7, "mon-fri", 1, 2), ("0", "7", "1", "2", "mon-fri")),
        (crontab(range(0, 60, 20), {3, 1, 2}, [6, 0]), ("0,20,40", "1-3", "*", "*", "0,6")),
        (crontab(0, "22-1", "Friday-monday"), ("0", "0,1,22,23", "*", "*", "0,1,5,6")),
        (crontab(0, (hour for hour in (4, 8)), "monkey"), ("0", "4,8", "*", "*", "1")),
    ],
)
def test_a_celery_crontab_becomes_text_with_the_same_meaning(schedule, fields):
    assert cron_fields(schedule) == fields
    assert meaning(" ".join(fields)) == celerys_meaning(schedule)


def test_a_celery_crontab_with_an_empty_field_is_refused():
    with pytest.raises(BadSchedule, match="its minute field is empty"):
        cron_fields(crontab(minute=[]))


def test_a_zone_is_found_in_any_case_or_suggested():
    assert cron("@daily", " america/new york ").zone.key == "America/New_York"
    for typed in ("Europe/Berln", "berlin"):
        with pytest.raises(BadSchedule, match="Did you mean Europe/Berlin"):
            cron("@daily", typed)


@pytest.mark.parametrize("timing", [{}, {"kind": "cron"}, {"kind": "lunar"}, {"kind": "clocked", "at": "soon"}])
def test_a_broken_timing_is_a_bad_schedule(timing):
    with pytest.raises(BadSchedule):
        parse(timing)
