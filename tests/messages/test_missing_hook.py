"""What goes wrong around a send is loud, and harms nobody else."""

from unittest.mock import Mock

from celery import Task
from django.db import transaction

from teei.jobs import job
from teei.jobs.models import Run
from tests.club.models import Note
from tests.club.tasks import note
from tests.support import driver


class Untraced(Task):
    __trace__ = None


@job(base=Untraced)
def unhooked(run):
    Note.write("ran")


def test_a_worker_without_our_hook_refuses_a_job_loudly_and_enqueues_nothing(worker, caplog):
    handle = unhooked.enqueue()
    assert worker.drain() == ["FAILURE"]
    assert "teei's hook is missing" in caplog.text
    assert (Run.objects.count(), Note.objects.count(), driver.state(handle.id)) == (1, 0, "sent")


def test_a_send_that_raises_after_the_commit_leaves_the_caller_and_its_run_unharmed(worker, tune, monkeypatch, caplog):
    tune("choosing runs to send", Mock(side_effect=ValueError))
    with transaction.atomic():
        handle = note.enqueue()
        transaction.on_commit(lambda: Note.write("the caller's next callback"))
    assert Note.texts() == ["the caller's next callback"]
    assert "could not be sent at once" in caplog.text
    monkeypatch.undo()
    assert (worker.run_due(), handle.outcome) == (["succeeded"], "succeeded")
