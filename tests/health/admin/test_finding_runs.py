from uuid import UUID

import pytest
from django.db import connection

from teei.health.admin import finder
from teei.jobs.models import Attempt, Cursor, Run
from tests.health.admin import jobs
from tests.health.admin.helpers import claim, latest, url, words


@pytest.fixture
def find(admin_client):
    return lambda **query: [run.pk for run in admin_client.get(url("run_changelist", **query)).context["runs"]]


def ids(**lookups):
    return list(Run.objects.filter(**lookups).order_by("-pk").values_list("pk", flat=True))


def test_runs_are_found_by_name_error_and_key_in_any_case(mixed, find):
    keyed = jobs.fine.using(key="Booking 17%").enqueue()
    assert find(q=" Z-Broken ") == find(q="runtimeERROR  admin.jobs") == ids(outcome="failed") != []
    assert find(q="booking 17%") == [keyed.id]
    assert find(q="b%g") == []


def test_arguments_cannot_be_searched(mixed, find):
    assert ids(arguments__contains=jobs.SECRET)
    assert find(q=jobs.SECRET) == []


def test_a_pasted_run_id_or_task_id_finds_its_run(mixed, find):
    run = latest("z-broken")
    task_id = Attempt.objects.filter(run=run).first().task_id
    assert find(q=f" {str(run.pk).upper()}\n") == find(q=run.pk.hex) == find(q=task_id) == [run.pk]
    running = jobs.fine.enqueue()
    assert find(q=claim(running.id).task_id) == [running.id]
    booking = str(UUID(int=7))
    assert find(q=booking) == []
    keyed = jobs.fine.using(key=booking).enqueue()
    assert find(q=booking) == [keyed.id]


def test_each_filter_narrows_the_list(mixed, find, worker):
    retrying, parent = jobs.backing_off.enqueue(), jobs.fan_out.enqueue()
    worker.drain()
    waiting, running = jobs.fine.enqueue(), jobs.fine.enqueue()
    claim(running.id)
    for state, run in {"retrying": retrying, "waiting": waiting, "running": running}.items():
        assert find(state=state) == [run.id]
    assert find(state="unsettled") == find(state="failed") == find(job=jobs.broken.name) == ids(outcome="failed")
    assert find(cursor=Cursor.objects.get(name="m-partial").pk) == ids(outcome="degraded")
    assert find(origin="schedule") == ids(cursor__isnull=False)
    assert len(find(parent=parent.id)) == 3
    Run.objects.filter(pk=parent.id).update(slot="2020-02-03T12:00Z")
    assert find(day="2020-02-03") == [parent.id]


def test_paging_skips_and_repeats_nothing_while_runs_arrive(worker, admin_client, find):
    for _ in range(finder.PAGE + 5):
        jobs.fine.enqueue()
    before = ids()
    first = admin_client.get(url("run_changelist")).context
    jobs.fine.enqueue()
    assert [run.pk for run in first["runs"]] + find(before=first["older"]) == before


@pytest.mark.parametrize("field", ["state", "origin", "day", "cursor", "parent", "before", "q"])
def test_a_bad_filter_is_named(worker, admin_client, field):
    page = admin_client.get(url("run_changelist", **{field: "non\0sense"}))
    assert f"{field.capitalize()}: " in words(page)


def test_a_search_that_takes_too_long_is_stopped(worker, admin_client, monkeypatch):
    monkeypatch.setattr(finder, "PATIENCE", "50ms")
    monkeypatch.setattr(finder.Search, "runs", lambda _: Run.objects.raw("SELECT pg_sleep(5), gen_random_uuid() id"))
    assert "took too long" in words(admin_client.get(url("run_changelist")))
    with connection.cursor() as cursor:
        cursor.execute("SHOW statement_timeout")
        assert cursor.fetchone() == ("0",)
