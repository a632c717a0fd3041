"""Each request is refused for want of its permission, and would have had its effect but for that check."""

import re
from unittest import mock

import pytest
from django.contrib.admin import ModelAdmin
from django.test import Client
from django_celery_beat.models import CrontabSchedule, PeriodicTask

from teei.jobs import operations
from teei.jobs.models import Action, Pause, Run
from tests.support.unguarded import REMOVALS, replaced

from .helpers import CRONTABS, TASKS, act, as_posted, entry, pin, staff, url

pytestmark = pytest.mark.django_db

REMOVALS["operating permission"] = replaced("admin.pages.Pages.has_operate_permission", lambda *_: True)
REMOVALS["page permission"] = replaced("admin.pages.Pages._require", lambda *_: None)
for _verb in ("change", "delete"):
    REMOVALS[f"{_verb} permission"] = lambda verb=_verb: mock.patch.object(
        ModelAdmin, f"has_{verb}_permission", lambda *_, **__: True
    )

ANSWER = {"_apply": "1", "why": "x"}
VIEWING = ("view_periodictask", "view_crontabschedule")
#: By the guard: what it asks for, and every other permission that a user of these pages might have.
NEEDS = {
    "operating permission": ("operate_run",),
    "change permission": ("change_periodictask", "change_crontabschedule"),
    "delete permission": ("delete_periodictask", "delete_crontabschedule"),
}


def crontab(page):
    return f"{CRONTABS}{CrontabSchedule.objects.get(hour='7').pk}/{page}/"


def backfill(client, admin):
    asked = {"start": "2026-03-01", "end": "2026-03-01", "why": "x"}
    listed = admin.post(url("digest", "backfill"), {**asked, "_apply": "Dry run"}).context["form"].dry_run["range"]
    return client.post(url("digest", "backfill"), {**asked, "_apply": listed})


def page(name, verb):
    return lambda client, _: client.post(url(name, verb), ANSWER)


def action(verb, name):
    return lambda client, _: act(client, f"{verb}_tasks", name, **ANSWER)


def edit(address):
    return lambda client, admin: client.post(address(), {**as_posted(admin.get(address())), "cron": "@hourly"})


REQUESTS = {
    "operating permission": {
        **{verb: page("digest", verb) for verb in ("run", "pause")},
        **{f"{verb} selected": action(verb, "digest") for verb in ("run", "pause")},
        "resume": page("stopped", "resume"),
        "resume selected": action("resume", "stopped"),
        "backfill": backfill,
        "pause group": lambda client, _: client.post(f"{TASKS}groups/pause/?group=default", ANSWER),
        "resume group": lambda client, _: client.post(f"{TASKS}groups/resume/?group=reminders", ANSWER),
    },
    "change permission": {
        **{verb: page("stopped", verb) for verb in ("reset", "toggle")},
        **{f"{verb} selected": action(verb, "stopped") for verb in ("reset", "toggle", "enable")},
        "disable selected": action("disable", "digest"),
        "edit": edit(lambda: url("digest")),
        "edit crontab": edit(lambda: crontab("change")),
    },
    "delete permission": {
        "delete": lambda client, _: client.post(url("digest", "delete"), {"post": "yes"}),
        "delete crontab": lambda client, _: client.post(crontab("delete"), {"post": "yes"}),
    },
}


def stored():
    return [
        list(model.objects.order_by("pk").values()) for model in (PeriodicTask, CrontabSchedule, Pause, Run, Action)
    ]


@pytest.fixture(autouse=True)
def tasks(db):
    pin(digest=entry(), stopped=entry(60, "plain"))
    PeriodicTask.objects.filter(name="stopped").update(enabled=False)
    operations.pause(PeriodicTask.objects.get(name="stopped"), who="ada")
    Pause.objects.create(group="reminders", since=Pause.objects.get().since, who="ada")


@pytest.mark.parametrize(("guard", "name"), [(guard, name) for guard in REQUESTS for name in REQUESTS[guard]])
def test_no_other_permission_is_enough_and_the_check_is_what_stops_it(admin_client, remove_guard, guard, name):
    others = [permission for other, needed in NEEDS.items() if other != guard for permission in needed]
    client, before = staff(*VIEWING, *others), stored()
    response = REQUESTS[guard][name](client, admin_client)
    assert (stored(), response.status_code) == (before, 200 if name.endswith("selected") else 403)
    remove_guard(guard)
    REQUESTS[guard][name](client, admin_client)
    assert stored() != before


@pytest.mark.parametrize(
    ("guard", "name"),
    [("operating permission", "pause"), ("change permission", "reset"), ("delete permission", "delete")],
)
def test_its_own_permission_is_enough(admin_client, guard, name):
    before = stored()
    assert REQUESTS[guard][name](staff(*VIEWING, *NEEDS[guard]), admin_client).status_code == 302
    assert stored() != before


def test_a_viewer_sees_the_schedule():
    viewer = staff(*VIEWING)
    for address in (TASKS, url("digest"), crontab("change")):
        assert re.search("At 0?7:00 every day", viewer.get(address).text)  # cronsim 2.4 writes no zero.


def test_a_user_who_may_not_view_tasks_sees_none_and_operates_none(remove_guard):
    client, before = staff("operate_run"), stored()

    def statuses():
        pages = [client.get(f"{TASKS}{page}/") for page in ("load", "groups", "preview")]
        return [response.status_code for response in (*pages, client.post(url("digest", "run"), ANSWER))]

    assert (statuses(), stored()) == ([403] * 4, before)
    remove_guard("page permission", "change permission")
    assert statuses() == [200, 200, 200, 302]
    assert stored() != before


@pytest.mark.parametrize("guarded", [True, False])
def test_a_link_or_a_forged_post_does_nothing(admin_user, guarded):
    client = Client(enforce_csrf_checks=guarded)
    client.force_login(admin_user)
    assert client.get(url("digest", "run"), {"_apply": "Run"}).status_code == 200
    assert not Run.objects.exists()
    assert client.post(url("digest", "run"), {"_apply": "Run"}).status_code == (403 if guarded else 302)
    assert Run.objects.exists() != guarded
