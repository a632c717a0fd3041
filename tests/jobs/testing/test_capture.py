import asyncio
import subprocess
import sys
from contextlib import suppress
from datetime import date
from pathlib import Path

import pytest
from django.core.exceptions import SynchronousOnlyOperation
from django.core.mail import EmailMessage
from django.db import transaction

from teei.jobs import job
from teei.jobs.models import Run
from teei.jobs.outbox import send_mail, send_webhook
from teei.jobs.testing import capture
from tests.support.cluster import ROOT
from tests.support.controls import must_fail
from tests.support.unguarded import REMOVALS, replaced

REMOVALS["forgetting a rollback"] = replaced("testing.capturing.Entry.stands", True)


@job
def invite(run, guests, *, loudly=False):
    raise AssertionError


# A test with no mark may not touch the database at all.


def test_it_records_every_way_to_enqueue_and_runs_nothing_even_in_eager_mode(settings):
    settings.CELERY_TASK_ALWAYS_EAGER = True
    with capture() as calls:
        assert calls == []
        handle = invite.enqueue((1, 2), loudly=True)
        invite.using(key=("party", 7), run_after=5).enqueue(2)
        asyncio.run(invite.aenqueue(3))
        invite.delay(4)
        invite.apply_async([5], countdown=9, queue="post", priority=3)
    assert {call.job for call in calls} == {invite.name}
    assert (calls[0].id, calls[0].kwargs) == (handle.id, {"loudly": True})
    assert [(call.args, call.options) for call in calls] == [
        ([[1, 2]], {}),
        ([2], {"key": ("party", 7), "run_after": 5}),
        ([3], {}),
        ([4], {}),
        ([5], {"run_after": 9, "queue": "post", "priority": 3}),
    ]


def test_it_records_the_outbox():
    with capture() as calls:
        send_mail(EmailMessage("Welcome", to=["demo@example.org"]), key="welcome")
        send_webhook("https://example.org/hook", {"a": 1}, key="hook", secret_setting=None)
    assert [(call.job, call.options["key"]) for call in calls] == [
        ("jobs.outbox.mail", "welcome"),
        ("jobs.outbox.webhook", "hook"),
    ]


async def enqueue_on_a_loop():
    invite.enqueue(1)


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda: invite.enqueue(), TypeError, "do not fit"),
        (lambda: invite.delay(date.max), TypeError, "JSON"),
        (lambda: invite.enqueue("x" * 300_000), ValueError, "bytes"),
        (lambda: invite.using(key=1.5).enqueue(1), TypeError, "business fact"),
        (lambda: invite.using(run_after="soon").enqueue(1), TypeError, "run_after"),
        (lambda: invite.using(name="child").enqueue(1), TypeError, "run.start"),
        (lambda: asyncio.run(enqueue_on_a_loop()), SynchronousOnlyOperation, "aenqueue"),
    ],
)
def test_it_refuses_what_a_real_enqueue_does(mistake, error, words):
    with capture() as calls, pytest.raises(error, match=words):
        mistake()
    assert not calls


def test_a_repeated_key_adds_nothing():
    with capture() as calls:
        first, second = (invite.using(key=key).enqueue(key) for key in (7, "7"))
    assert (len(calls), first.created, second.created, second.id) == (1, True, False, first.id)


def test_it_records_all_of_enqueue_many_or_none():
    with capture() as calls:
        handles = invite.using(priority=2).enqueue_many(zip([1, 2, 1]), key=lambda guests: guests)
        with pytest.raises(TypeError, match="do not fit"):
            invite.enqueue_many([(3,), ()])
    assert [handle.created for handle in handles] == [True, True, False]
    assert [(call.args, call.options["priority"]) for call in calls] == [([1], 2), ([2], 2)]


@pytest.mark.django_db(transaction=True)
def test_a_rollback_takes_back_its_calls_and_their_keys():
    with capture() as calls:
        with transaction.atomic():
            invite.enqueue("committed")
            with suppress(ValueError), transaction.atomic():
                invite.using(key=1).enqueue("to a savepoint")
                raise ValueError
        with transaction.atomic():
            invite.using(key=1).enqueue("whole")
            transaction.set_rollback(True)
        invite.using(key=1).enqueue("again")
    assert ([call.args for call in calls], Run.objects.count()) == ([["committed"], ["again"]], 0)


@pytest.mark.django_db(transaction=True)
def test_without_that_a_view_that_rolls_back_seems_to_enqueue(remove_guard, request):
    remove_guard("forgetting a rollback")
    must_fail(test_a_rollback_takes_back_its_calls_and_their_keys, request)


@pytest.mark.django_db
def test_afterwards_an_enqueue_is_stored_again():
    with capture() as calls:
        pass
    invite.enqueue(1)
    assert (calls, Run.objects.count()) == ([], 1)


@pytest.mark.parametrize(("settings_module", "tests"), [("settings", "tests"), ("no_database", "tests.Anywhere")])
def test_a_project_without_postgresql_tests_its_views(settings_module, tests):
    command = [sys.executable, "-m", "django", "test", f"kiosk.{tests}", "--settings", f"kiosk.{settings_module}"]
    done = subprocess.run(
        command, env={"PYTHONPATH": str(ROOT)}, cwd=Path(__file__).parent, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0 and "Ran 0" not in done.stderr, done.stderr
