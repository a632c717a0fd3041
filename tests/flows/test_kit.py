"""`run_job` and `assert_once`, on flows."""

from datetime import UTC, datetime

import pytest

from teei.jobs.testing import assert_once, enqueued, run_job
from tests.club.models import Member, Note
from tests.club.tasks import note
from tests.flows.tasks import pipeline, visit_all, write

pytestmark = pytest.mark.django_db(transaction=True)


def failure(a_job, expected, **options):
    with pytest.raises(AssertionError) as raised:
        assert_once(a_job, count=Note.objects.count, expected=expected, **options)
    return " ".join(str(raised.value).split())


def test_run_job_does_not_really_sleep():
    assert run_job(pipeline, kwargs={"nap": 86_400}).result == 12
    assert enqueued() == []


def test_follow_runs_what_a_child_has_enqueued_and_a_child_has_no_last_success(define):
    @define
    def part(run):
        note.enqueue("from a child")
        return run.last_success

    @define
    def script(run):
        return [run.last_success.year, *run.wait([run.start(part)])]

    assert run_job(script, follow=True, last_success=datetime(2020, 1, 1, tzinfo=UTC)).result == [2020, None]
    assert [each.job for each in enqueued()] == [note.name]
    assert [text.rpartition(" ")[0] for text in Note.texts()] == ["from a child"]


def test_a_sound_flow_passes(define):
    @define
    def part(run, number):
        run.once(number, write, f"part {number}")

    @define
    def script(run):
        run.step("first", run.once, "first", write, "first")
        run.wait([run.start(part, number) for number in range(2)])
        run.sleep("nap", 3600)
        run.start(part, 2)

    assert_once(script, count=Note.texts, expected=["first", "part 0", "part 1", "part 2"])


def test_steps_and_spans_are_once_in_each_run():
    Member.objects.bulk_create(Member() for _ in range(3))
    count = {"count": lambda: list(Member.objects.values_list("visits", flat=True)), "expected": [1] * 3, "args": [2]}
    with pytest.raises(AssertionError, match=r"pass\s+again=False"):
        assert_once(visit_all, **count)
    Member.objects.update(visits=0)
    assert_once(visit_all, again=False, **count)


def test_a_child_with_no_guard_is_caught():
    said = failure(pipeline, 5, again=False)
    assert "doubled an effect in this scenario: a crash just after commit" in said
    assert "the run's child double CRASHES the child is retried" in said


def test_an_effect_above_a_wait_is_caught_and_explained(define):
    @define
    def script(run):
        write("top")
        run.sleep("nap", 60)

    assert "repeats whatever is not in a run.step" in failure(script, 1)


def test_a_call_that_writes_is_caught(define):
    @define
    def script(run):
        run.call("slow", write, "slow")

    assert "a crash just after commit 1" in failure(script, 1, again=False)


def test_an_at_most_once_child_may_lose_its_effect_and_never_doubles_it(define):
    @define
    def only_once(run):
        write("paid")

    @define
    def script(run):
        run.wait([run.start(only_once)])
        run.step("after", write, "after")

    assert_once(script, count=Note.objects.count, expected=2, again=False)


def test_the_control_fails_a_count_that_sees_no_double(define):
    @define
    def script(run):
        run.step("first", write, "first")

    with pytest.raises(AssertionError, match="proves nothing"):
        assert_once(script, count=Note.objects.exists, expected=True, again=False)
