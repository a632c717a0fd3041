"""No date, number or name, typed or stored, gives a 500 or a traceback. The test client raises whatever a view does."""

from contextlib import suppress
from io import StringIO
from unittest import mock

import pytest
from celery.schedules import solar
from django.core.management import CommandError, call_command
from django.db import IntegrityError, connection
from django_celery_beat.clockedschedule import clocked
from django_celery_beat.models import PeriodicTask

from teei.jobs import operations
from teei.jobs.models import Pause, Run
from teei.jobs.schedule import rows
from tests.support.engine import at
from tests.support.unguarded import REMOVALS, replaced

from .helpers import CLOCKS, CRONTABS, INTERVALS, SOLARS, TASKS, act, entry, pin, save, submit, url

pytestmark = pytest.mark.django_db

REMOVALS["refusing far years"] = replaced("cli.common.YEARS", range(1, 10_000))
REMOVALS["looking for the name"] = replaced(
    "operations.tasks.rows", mock.Mock(read=rows.read, periodic_tasks=PeriodicTask.objects.none)
)

FAR = ["0001-01-01", "9999-12-31"]


@pytest.fixture(autouse=True)
def away_from_utc(settings):
    settings.TIME_ZONE = "America/Los_Angeles"


def jobs(*arguments):
    call_command("jobs", *arguments, stdout=StringIO(), stderr=StringIO())


def test_resetting_to_a_name_that_is_taken_is_refused(admin_client, remove_guard):
    pin(digest=entry())
    submit(admin_client, url("digest"), name="renamed")
    submit(admin_client, f"{TASKS}add/", name="digest", task="tests.club.tasks.plain", cron="@daily")
    assert "another task has taken that name" in admin_client.post(url("renamed", "reset"), {"_apply": "1"}).text
    remove_guard("looking for the name")
    with pytest.raises(IntegrityError):
        admin_client.post(url("renamed", "reset"), {"_apply": "1"})


@pytest.mark.parametrize("day", FAR)
def test_a_far_date_gets_a_message_in_every_form_and_command(admin_client, day):
    pin(digest=entry())
    before, time = list(PeriodicTask.objects.values()), "23:59" if day > "2" else "00:00"
    pages = [submit(admin_client, url("digest"), **{f"{n}_0": day, f"{n}_1": time}) for n in ("start_time", "expires")]
    pages += [submit(admin_client, f"{CLOCKS}add/", clocked_time_0=day, clocked_time_1=time)]
    for typed in (day, f"{day}T{time}", f"{day} {time}+14:00"):
        answer = {"_apply": "1", "why": "x", "until": typed, "start": typed, "end": typed}
        pages += [admin_client.post(url("digest", verb), answer) for verb in ("pause", "backfill")]
        for arguments in (
            ("pause", "digest", "--until", typed),
            ("backfill", "digest", "--from", typed, "--to", typed),
        ):
            with pytest.raises(CommandError, match="too far away"):
                jobs(*arguments)
    assert all("too far away" in page.text for page in pages)
    assert (list(PeriodicTask.objects.values()), Pause.objects.count(), Run.objects.count()) == (before, 0, 0)


def test_control_without_the_limit_a_far_date_raises(remove_guard):
    remove_guard("refusing far years")
    with pytest.raises(OverflowError):
        jobs("retry", "--until", "9999-12-31 23:59-12:00")


def test_the_first_and_last_years_that_are_taken_work(admin_client):
    beat = pin(digest=entry())
    dates = {"start_time_0": "0002-01-01", "start_time_1": "00:00", "expires_0": "9998-12-31", "expires_1": "23:59"}
    submit(admin_client, url("digest"), **dates)
    jobs("pause", "digest", "--until", "9998-12-31 23:59")
    assert beat.tick().row("digest").start_time.year == 2
    assert "Paused by" in admin_client.get(url("digest")).text
    with pytest.raises(CommandError, match="starts in 1970 or later"):
        jobs("backfill", "digest", "--from", "0002-01-01", "--to", "9998-12-31")


@pytest.mark.parametrize(
    "typed",
    [
        {"name": "a\0b"},
        {"regtask": "x" * 300},
        {"regtask": "a\0b"},
        {"priority": "9" * 30},
        {"expire_seconds": "9" * 30},
        {"interval": "9" * 30, "cron": ""},
        {"args": "[" * 100_000},
        {"args": '[{"__type__": "decimal", "__value__": "x"}]'},
        {"kwargs": '{"a": ' + "9" * 5000 + "}"},
        {"headers": '{"a": "\\u0000"}'},
        {"headers": '{"a": NaN}'},
        {"cron": "9" * 150 + " * * * *"},
    ],
    ids=lambda typed: str(typed)[:30],
)
def test_a_value_that_cannot_be_stored_or_scheduled_is_refused(admin_client, typed):
    pin(digest=entry())
    before = list(PeriodicTask.objects.values())
    assert submit(admin_client, url("digest"), **typed).context["errors"]
    assert list(PeriodicTask.objects.values()) == before


def test_an_interval_that_cannot_be_scheduled_is_refused(admin_client):
    for every in (0, 2**31 - 1, 2**31):
        assert submit(admin_client, f"{INTERVALS}add/", every=every, period="days").context["errors"]


@pytest.mark.filterwarnings("ignore:.*received a naive datetime")
def test_an_odd_address_is_answered(admin_client):
    pin(digest=entry())
    queries = ["q=%00", "last_run_at__gte=0001-01-01", "last_run_at__lt=9999-12-31 23:59", f"id={'9' * 30}", "p=-1"]
    pages = [
        "groups/resume/",
        "groups/pause/?group=%00",
        "groups/resume/?group=%00",
        f"{'9' * 30}/pause/",
        "%00/change/",
    ]
    pages += [
        f"preview/?line=@daily&start_time_0={day}&start_time_1=0:00&expires_0={day}&expires_1=0:00" for day in FAR
    ]
    pages += ["add/?start_time=x,y", "add/?expires=0001-01-01,00:00&cron=@daily", f"add/?interval={'9' * 30}"]
    for address in [*(f"?{query}" for query in queries), *pages]:
        assert admin_client.get(TASKS + address).status_code < 500
        assert admin_client.post(TASKS + address, {"_apply": "1", "why": "x"}).status_code < 500
    for days in ("nan", "inf", "-1"):
        with pytest.raises(CommandError):
            jobs("plan", f"--days={days}")


def times(time):
    return f"""
    UPDATE django_celery_beat_periodictask SET start_time = '{time}', last_run_at = '{time}' WHERE name < 'd';
    UPDATE django_celery_beat_periodictask SET expires = '{time}', date_changed = '{time}' WHERE name >= 'd';
    UPDATE django_celery_beat_clockedschedule SET clocked_time = '{time}'; UPDATE teei_jobs_pause SET until = '{time}'
    """


STORED = {
    **{time: times(time) for time in ("0001-01-01 00:00+14", "9999-12-31 23:59:59+00", "infinity")},
    "numbers": """
        UPDATE django_celery_beat_intervalschedule SET every = 2000000000, period = 'hours';
        UPDATE django_celery_beat_solarschedule SET latitude = 999;
        UPDATE django_celery_beat_crontabschedule SET hour = 99
    """,
    "names": """
        UPDATE django_celery_beat_intervalschedule SET period = 'moons';
        UPDATE django_celery_beat_solarschedule SET event = '';
        UPDATE django_celery_beat_crontabschedule SET timezone = 'Mars/Olympus'
    """,
    "arguments": r"""UPDATE django_celery_beat_periodictask SET args = '[{"__type__": "decimal", "__value__": "x"}]'""",
    "headers": r"""UPDATE django_celery_beat_periodictask SET headers = '{"a": "\u0000\ud800"}'""",
}


@pytest.mark.parametrize("statement", STORED.values(), ids=STORED)
def test_every_page_and_command_copes_with_what_is_stored(admin_client, statement, settings):
    kinds = {"cron": None, "clock": clocked(at("2099-01-01")), "interval": 3600, "solar": solar("sunrise", 10, 10)}
    settings.CELERY_BEAT_SCHEDULE = {name: entry(schedule, args=[name]) for name, schedule in kinds.items()}
    beat = pin(**settings.CELERY_BEAT_SCHEDULE)
    operations.pause(beat.row("cron"), who="ada")
    lists = {CRONTABS: "crontab", CLOCKS: "clocked", INTERVALS: "interval", SOLARS: "solar"}
    pages = [
        f"{at}{PeriodicTask.objects.exclude(**{kind: None}).values_list(kind)[0][0]}/" for at, kind in lists.items()
    ]
    tasks = {name: url(name, "")[:-1] for name in kinds}
    with connection.cursor() as cursor:
        cursor.execute(statement)
    for _ in ("before beat has read it", "after"):
        for address in (TASKS, f"{TASKS}groups/", *lists):
            assert admin_client.get(address).status_code == 200
        jobs("plan")
        for name in kinds:
            with suppress(CommandError):
                jobs("backfill", name, "--from", "2026-03-01", "--to", "2026-03-01", "--dry-run")
        beat.tick()
    for address in (*pages, *tasks.values()):
        if (page := admin_client.get(f"{address}change/")).status_code == 200:
            save(admin_client, page, description="New")
        admin_client.get(f"{address}delete/")
    for verb in ("run", "pause", "resume", "toggle", "enable", "reset"):
        assert act(admin_client, f"{verb}_tasks", *kinds, _apply="1", why="x").status_code == 200
