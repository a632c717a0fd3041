import pytest
from django.db import transaction

from tests.club.models import Note
from tests.limits.tasks import index, push


@pytest.mark.parametrize("task", [index, push])
def test_a_higher_priority_goes_first_and_then_the_older(worker, lane, settings, task):
    with transaction.atomic():
        settings.JOBS_ARMED = []  # So that none is sent before the others are there.
        for text, priority in [("low", -5), ("usual", 0), ("high", 9), ("high too", 9), ("highest", 100)]:
            task.using(priority=priority).enqueue(text)
    settings.JOBS_ARMED = ["*"]
    worker.run_due()
    assert Note.texts() == ["highest", "high", "high too", "usual", "low"]


def test_it_passes_a_backlog_but_for_the_messages_that_are_out(worker):
    index.enqueue_many([("backlog",)] * 200)
    index.using(priority=1).enqueue("first")
    worker.run_due()
    assert Note.texts().index("first") == 16


def test_it_is_not_celerys_priority(worker):
    index.using(priority=9).enqueue("a")
    assert not worker.fetch()["properties"]["priority"]
