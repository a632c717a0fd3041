"""A pause is never cut short but by a resume, and every answer says what now holds the task."""

from datetime import timedelta
from io import StringIO

import pytest
from celery.schedules import crontab
from django.core.management import call_command
from django.urls import reverse
from django_celery_beat.models import PeriodicTask

from teei.jobs import operations
from teei.jobs.models import Action, Pause, Run
from tests.support import driver
from tests.support.engine import at
from tests.support.unguarded import REMOVALS, replaced

from .helpers import TASKS, act, entry, pin, said, url

pytestmark = pytest.mark.django_db

REMOVALS["keeping the longer pause"] = replaced("operations.tasks.longest", lambda *_: None)
REMOVALS["looking for a wider pause"] = replaced("operations.tasks._wider", lambda *_: None)
REMOVALS["storing who paused"] = replaced("owner.firing.Firing._reason", lambda *_: "")


def jobs(*arguments):
    call_command("jobs", *arguments, stdout=(out := StringIO()))
    return out.getvalue()


def in_hours(hours):
    return driver.now().replace(second=0, microsecond=0) + timedelta(hours=hours)


def holding(moment):
    return set(Pause.reaching_past(moment).values_list("cursor__name", "who"))


@pytest.fixture
def digest():
    pin(digest=entry(), other=entry(task="plain"))
    return PeriodicTask.objects.get(name="digest")


@pytest.mark.parametrize("hours", [None, 48])
def test_a_shorter_pause_leaves_the_longer_one_and_says_so(admin_client, digest, hours):
    operations.pause(digest, until=hours and in_hours(hours), who="ada", why="Sends twice")
    page = act(admin_client, "pause_tasks", "digest", "other", _apply="1", why="x", until=in_hours(1).isoformat())
    assert holding(in_hours(2)) == {("digest", "ada")}
    done, kept = said(page)
    assert done.startswith("Paused other until")
    assert all(part in kept for part in ("digest", "stays", "ada", "Sends twice"))


def test_control_without_the_check_a_shorter_pause_cuts_the_longer_one(digest, remove_guard):
    remove_guard("keeping the longer pause")
    operations.pause(digest, who="ada")
    operations.pause(digest, until=in_hours(1), who="bob")
    assert not holding(in_hours(2))


def test_a_longer_pause_takes_over_and_the_same_one_again_does_nothing(digest):
    operations.pause(group="default", until=in_hours(1), who="ada")
    assert jobs("pause", "--group", "default", "--who", "bob") == "Paused default until it is resumed.\n"
    assert "stays" in jobs("pause", "--group", "default", "--who", "cy")
    assert (holding(driver.now()), Action.objects.count()) == ({(None, "bob")}, 2)


def test_resuming_a_task_that_its_group_holds_says_that_it_is_still_held(admin_client, digest):
    operations.pause(group="default", who="ada", why="Migration")
    for resume in (
        lambda: jobs("resume", "digest"),
        lambda: " ".join(said(admin_client.post(url("digest", "resume"), {"_apply": "1"}, follow=True))),
    ):
        operations.pause(digest, who="bob")
        answer = resume()
        assert all(part in answer for part in ("still held", "default", "ada", "Migration"))
        assert "Resumed" not in answer
        assert holding(driver.now()) == {(None, "ada")}


def test_control_without_the_check_a_task_that_is_still_held_is_called_resumed(digest, remove_guard):
    remove_guard("looking for a wider pause")
    operations.pause(group="default", who="ada")
    operations.pause(digest, who="bob")
    assert jobs("resume", "digest") == "Resumed digest.\n"


def test_a_pause_that_its_groups_outlasts_says_so(digest):
    operations.pause(group="default", who="ada")
    assert "still held" in jobs("pause", "digest", "--until", in_hours(1).isoformat())


def test_resuming_a_group_names_the_tasks_that_their_own_pause_holds(admin_client, digest):
    operations.pause(digest, who="bob")
    operations.pause(group="default", who="ada")
    (answer,) = said(admin_client.post(f"{TASKS}groups/resume/?group=default", {"_apply": "1"}, follow=True))
    assert "still held by a pause of its own: digest" in answer


def test_resuming_a_disabled_task_says_that_it_will_not_run(digest):
    operations.pause(digest, who="bob")
    PeriodicTask.objects.update(enabled=False)
    assert "is disabled" in jobs("resume", "digest")


@pytest.mark.parametrize("guarded", [True, False])
def test_a_skipped_slot_says_who_paused_what_and_why(admin_client, remove_guard, guarded):
    guarded or remove_guard("storing who paused")
    beat = pin("2026-03-02 00:30", digest=entry(crontab(0)))
    operations.pause(group="default", who="ada", why="Migration")
    operations.pause(PeriodicTask.objects.get(), who="bob")
    Pause.objects.filter(who="ada").update(since=at("2026-03-02 00:40"), until=at("2026-03-02 02:30"))
    Pause.objects.filter(who="bob").update(since=at("2026-03-02 02:30"), until=at("2026-03-02 03:30"))
    beat.run_through("2026-03-02 01:00", "2026-03-02 03:00", timedelta(hours=1))
    Pause.objects.all().delete()  # As pruning does.
    skips = list(Run.objects.order_by("slot"))
    assert ([(skip.slots, skip.reason == "Paused by bob.") for skip in skips] == [(2, False), (1, True)]) == guarded
    page = admin_client.get(reverse("admin:teei_jobs_run_change", args=[skips[0].pk]))
    assert ("Its group, default, was paused by ada: “Migration”." in page.text) == guarded
