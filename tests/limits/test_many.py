import tracemalloc

import pytest
from celery import current_app, signals
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from teei.jobs.models import Key, Run, Ticket
from teei.jobs.testing import assert_once
from tests.club.models import Note
from tests.flows.conftest import define  # noqa: F401
from tests.limits.tasks import index, push


@pytest.fixture(params=[False, True], ids=["no hooks", "a hook"])
def published(request, monkeypatch):
    """The arguments that a hook has seen, or None if there is no hook."""
    monkeypatch.setattr("teei.jobs.api.many.BATCH", 3)
    seen = []

    def note(body, headers, **_):
        seen.append(body[0][0])
        headers["about"] = body[0][0]

    if request.param:
        signals.before_task_publish.connect(note)
    yield seen if request.param else None
    signals.before_task_publish.disconnect(note)


def test_each_call_is_a_run_in_order_and_a_repeated_key_adds_none(worker, published):
    earlier = index.using(key="b").enqueue("b")
    handles = index.enqueue_many(((text,) for text in "aabcdae"), key=lambda text: text)
    assert [each.created for each in handles] == [True, False, False, True, True, False, True]
    assert (handles[2].id, handles[1].id, handles[5].id) == (earlier.id, handles[0].id, handles[0].id)
    assert published in (None, list("bacde"))
    worker.run_due()
    assert (Note.texts(), {each.outcome for each in handles}) == (list("bacde"), {"succeeded"})


def test_its_runs_are_stored_as_enqueue_stores_them(db, lane, settings, published):
    settings.JOBS_TASKS = {push.name: {"max_late": 60, "deployment": "eu"}}
    options = {"partition": 7, "priority": 2, "run_after": 100}
    one, (many,) = push.using(**options).enqueue("a"), push.using(**options).enqueue_many([["a"]])

    def stored(handle):
        rows = {**Run.objects.values().get(pk=handle.id), **Ticket.objects.values().get(pk=handle.id)}
        del rows["id"], rows["run_id"]
        return {name: it - rows["created_at"] if hasattr(it, "tzinfo") else it for name, it in rows.items()}

    assert stored(one) == stored(many)


@pytest.mark.parametrize(
    ("bad", "words"), [("e", "a tuple of arguments"), ((1, 2), "do not fit"), ((object(),), "stored as JSON")]
)
def test_a_bad_call_is_named_and_nothing_is_stored(worker, published, bad, words):
    with pytest.raises(TypeError, match=words) as refusal:
        index.enqueue_many([*zip("abcd"), bad], key=str)
    assert "call 5 of" in refusal.value.__notes__[0]
    assert (Run.objects.count(), Key.objects.count(), worker.fetch()) == (0, 0, None)


def test_it_goes_with_the_callers_transaction(worker):
    with transaction.atomic():
        index.enqueue_many(zip("ab"))
        transaction.set_rollback(True)
    assert (index.enqueue_many([]), Run.objects.count(), worker.fetch()) == ([], 0, None)


@pytest.mark.parametrize("options", [{"key": 1}, {"debounce": 1}, {"name": "x"}])
def test_options_for_one_run_are_refused(db, options):
    with pytest.raises(TypeError, match="that all its runs would share"):
        index.using(**options).enqueue_many(zip("ab"))


def test_eager_mode_runs_them(db, monkeypatch):
    monkeypatch.setitem(current_app.conf.changes, "CELERY_TASK_ALWAYS_EAGER", True)
    index.enqueue_many(zip("aba"), key=str)
    assert Note.texts() == ["a", "b"]


def test_with_keys_a_job_does_it_once(transactional_db, define):  # noqa: F811
    @define
    def script(run):
        index.enqueue_many(zip("ab"), key=str)

    assert_once(script, follow=True, count=Note.objects.count, expected=2)


def test_a_thousand_runs_take_one_statement_and_only_their_handles_are_kept(db):
    with CaptureQueriesContext(connection) as queries:
        index.enqueue_many([("x",)] * 3000)
    assert len(queries) < 10
    tracemalloc.start()
    index.enqueue_many(("x" * 2000,) for _ in range(10_000))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2000 * 10_000
