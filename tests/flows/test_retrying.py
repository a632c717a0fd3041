"""An operator's retry redoes only what went wrong. Pruning spares all that it would need."""

from collections import Counter

import pytest

from teei.jobs import Handle, operations
from teei.jobs.models import Child, FlowStep, Run, RunProgress
from tests.club.models import Latch, Note
from tests.flows.helpers import children, let_pass, outcomes, reason
from tests.flows.tasks import double, fails_until, pipeline, write
from tests.jobs.test_retention import age, made, prune
from tests.support import driver


def retry(handle):
    operations.retry(handle.id, who="a test")


@pytest.fixture
def nested(define):
    @define
    def part(run):
        return run.wait([run.start(double, 2), run.start(fails_until, "x")])

    @define
    def script(run):
        run.step("before", write, "before")
        results = run.wait([run.start(double, 1), run.start(part)])
        return run.step("after", write, "after", results)

    return script


def test_a_retry_redoes_only_the_failed_steps_and_children(worker, nested):
    handle = nested.enqueue()
    worker.run_due()
    retry(handle)
    worker.run_due()
    assert handle.outcome == "failed"
    Latch.open("x")
    retry(handle)
    worker.run_due()
    assert handle.result == [2, [4, "x"]]
    assert Counter(Note.texts()) == {"before": 1, "double 1": 1, "double 2": 1, "tries x": 3, "after": 1}
    assert not Run.objects.filter(unsettled=True).exists()


def test_the_parents_own_attempts_reopen_no_child(worker, define):
    @define
    def script(run):
        run.wait([run.start(fails_until, "x")], on_error="continue")
        raise RuntimeError

    handle = script.enqueue()
    worker.run_due()
    retry(handle)
    worker.run_due()
    assert (Note.texts(), driver.attempts(handle.id)[-1]) == (["tries x"] * 2, (6, "failed"))


def test_a_child_that_an_operator_has_mended_already_is_not_run_again(worker, nested):
    handle = nested.enqueue()
    worker.run_due()
    Latch.open("x")
    retry(handle)
    retry(Handle(children(handle)[1]))
    worker.run_due()
    assert (handle.outcome, Note.texts().count("tries x")) == ("succeeded", 2)


def test_retrying_a_parent_that_still_waits_reopens_the_children_that_have_failed(worker, define):
    @define
    def script(run):
        return run.wait([run.start(fails_until, "x"), run.start(double.using(run_after=60), 1)])

    handle = script.enqueue()
    worker.run_due()
    Latch.open("x")
    retry(handle)
    worker.run_due()
    assert outcomes(handle) == ["succeeded", None]
    let_pass(60)
    worker.run_due()
    assert handle.result == ["x", 2]


@pytest.mark.parametrize("verb", ["stop", "cancel"])
def test_a_retry_takes_up_a_flow_that_was_ended_half_way(worker, verb):
    handle = pipeline.enqueue()
    worker.run_next()
    worker.run_next()
    getattr(handle, verb)()
    retry(handle)
    worker.run_due()
    assert handle.result == 12
    assert set(Counter(Note.texts()).values()) == {1}


def test_a_retry_that_comes_before_the_children_are_cancelled_reopens_them_too(worker, monkeypatch):
    handle = pipeline.enqueue()
    worker.run_next()
    with monkeypatch.context() as patch:
        patch.setattr("teei.jobs.delivery.stops._follow_up", lambda: None)
        handle.cancel()
    retry(handle)
    worker.run_due()
    assert handle.result == 12


@pytest.mark.parametrize(("how", "guarded"), [("lost", True), ("cancelled", True), ("cancelled", False)])
def test_a_child_that_may_have_had_its_one_effect_is_never_reopened(worker, define, remove_guard, how, guarded):
    if not guarded:
        remove_guard("sparing uncertain children")

    @define
    def only_once(run):
        Note.write("again")

    @define
    def script(run):
        run.wait([run.start(only_once)])

    handle = script.enqueue()
    worker.run_next()
    (child,) = children(handle)
    attempt = driver.start(child, only_once)
    attempt.be_lost() if how == "lost" else Handle(child).cancel()
    worker.run_due()
    retry(handle)
    worker.run_due()
    assert ((Note.texts(), handle.outcome) == ([], "failed")) == guarded
    if how == "lost":
        operations.settle(child, who="a test", succeeded=True)
        retry(handle)
        worker.run_due()
        assert (Note.texts(), handle.outcome) == ([], "succeeded")


@pytest.mark.parametrize("parent_fails", [False, True])
def test_a_degraded_child_is_redone_only_for_a_parent_that_it_degraded(worker, define, parent_fails):
    @define
    def part(run):
        Note.write("part")
        if not Latch.objects.exists():
            run.degrade("no milk")

    @define
    def script(run):
        run.wait([run.start(part)])
        if parent_fails and not Latch.objects.exists():
            raise RuntimeError

    handle = script.enqueue()
    worker.run_due()
    assert handle.outcome == ("failed" if parent_fails else "degraded")
    Latch.open("milk")
    retry(handle)
    worker.run_due()
    assert (handle.outcome, len(Note.texts())) == (("degraded", 1) if parent_fails else ("succeeded", 2))
    assert ("no milk" in reason(handle)) == parent_fails


@pytest.mark.parametrize("guarded", [True, False])
def test_pruning_spares_all_that_a_live_flow_needs(worker, remove_guard, guarded):
    if not guarded:
        remove_guard("sparing children")
    with made(days_ago=40):
        handle = pipeline.enqueue(nap=60)
        worker.run_due()
    age(40)
    prune()
    let_pass(60)
    worker.run_due()
    assert ((handle.result, Note.texts().count("double 1")) == (12, 1)) == guarded


def test_a_flow_that_is_old_goes_with_all_that_hangs_on_it(worker, define):
    @define
    def script(run):
        run.progress(1)
        run.step("a", int)
        run.wait([run.start(double, 1)])

    with made(days_ago=40):
        script.enqueue()
        worker.run_due()
    age(40)
    assert [prune().get("run") for _ in range(2)] == [1, 1]
    assert [model.objects.count() for model in (Child, FlowStep, RunProgress)] == [0, 0, 0]


@pytest.mark.parametrize("ending", [lambda run: object(), lambda run: run.degrade("No receipt.")])
def test_an_at_most_once_child_that_ran_to_its_end_is_never_reopened(worker, define, ending):
    @define
    def only_once(run):
        Note.write("paid")
        return ending(run)

    @define
    def script(run):
        run.wait([run.start(only_once)])

    handle = script.enqueue()
    worker.run_due()
    retry(handle)
    worker.run_due()
    assert (Note.texts(), handle.outcome in ("failed", "degraded")) == (["paid"], True)


def test_a_step_that_degraded_its_run_still_does_after_a_failed_attempt(worker, define):
    @define
    def script(run):
        run.step("fetch", run.degrade, "One feed was down.")
        assert run.attempt > 1

    handle = script.enqueue()
    worker.run_due()
    assert (handle.outcome, Run.objects.get().reason) == ("degraded", "One feed was down.")
