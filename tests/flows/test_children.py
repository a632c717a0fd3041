"""Starting children and waiting for them."""

import json
from datetime import timedelta
from itertools import count

import pytest
from django.contrib.sessions.models import Session

from teei.jobs import ChildFailed, operations
from teei.jobs.models import Child, FlowStep, Run, Ticket
from tests.club.models import Latch, Member, Note
from tests.flows.helpers import children, let_pass, outcomes, reason
from tests.flows.tasks import double, fails_until, pipeline, visit_all, visit_span
from tests.support import driver
from tests.support.engine import SimulatedBeat, at, entry, ledger

SCRIPT, PART = "tests.flows.tasks.script", "tests.flows.tasks.part"


@pytest.mark.parametrize("guard", [None, "stored children", "telling the parent"])
def test_a_parent_wakes_once_after_its_last_child(worker, remove_guard, guard):
    remove_guard("repairing wake-ups", *filter(None, [guard]))
    handle = pipeline.enqueue()
    for _ in range(5):
        if message := worker.fetch() or (worker.send() and worker.fetch()):
            worker.deliver(message)
    as_expected = driver.attempts(handle.id) == [(1, "waiting"), (1, "succeeded")] and len(children(handle)) == 3
    assert as_expected == (not guard)
    if not guard:
        assert Note.texts() == ["extract", "double 1", "double 2", "double 3", "notify [2, 4, 6]"]


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0), (2, 0, 1)])
def test_it_waits_for_all_in_whatever_order_they_end(worker, order):
    handle = pipeline.enqueue()
    worker.run_next()
    for place in order:
        assert driver.states()[handle.id] == ("delayed", "children")
        assert driver.start(children(handle)[place], double).succeed()
    assert driver.state(handle.id) == "ready"


def test_the_last_child_sends_its_parent_with_no_owner(worker):
    handle = pipeline.enqueue()
    while message := worker.fetch():
        worker.deliver(message)
    assert handle.result == 12


def test_a_wait_is_for_the_children_that_it_names(worker, define):
    @define
    def script(run):
        slow = run.start(double.using(run_after=600), 1)
        run.step("first", Note.write, f"got {run.wait([run.start(double, 2)])}")
        return run.wait([slow, slow])

    handle = script.enqueue()
    worker.run_due()
    assert Note.texts() == ["double 2", "got [4]"]
    let_pass(600)
    worker.run_due()
    assert handle.result == [2, 2]


def test_a_flow_finishes_with_its_children_in_its_own_lane_of_one_seat(worker, settings):
    settings.JOBS_LANES = {"one": 1}
    settings.JOBS_TASKS = {task.name: {"lane": "one"} for task in (pipeline, double)}
    handles = [pipeline.enqueue(), pipeline.enqueue()]
    worker.run_due()
    assert [handle.result for handle in handles] == [12, 12]


def test_a_child_is_found_again_by_its_job_and_arguments_however_they_are_ordered(worker, define):
    @define
    def part(run, data, **more):
        return run.id.hex

    @define
    def script(run):
        one, same = run.start(part, {"a": 1, "b": 2}, x=1, y=2), run.start(part, {"b": 2, "a": 1}, y=2, x=1)
        return run.wait([one, same, run.start(part, {})])

    handle = script.enqueue()
    worker.run_due()
    one, other = (child.hex for child in children(handle))
    assert handle.result == [one, one, other]


def test_a_child_has_its_parents_slot_but_its_age_counts_from_its_creation(worker, define, settings):
    settings.JOBS_TASKS = {PART: {"max_late": 60}}

    @define
    def part(run, depth):
        return run.wait([run.start(part, depth - 1)])[0] if depth else run.slot.isoformat()

    @define
    def script(run):
        Note.write(run.wait([run.start(part, 1)])[0])

    beat = SimulatedBeat({"flow": entry(3600, script)})
    beat.run_through("2026-03-02 14:00", "2026-03-02 15:00", timedelta(hours=1))
    worker.run_due()
    assert list(map(at, Note.texts())) == [at("2026-03-02 15:00")]


def test_a_waiting_periodic_run_is_still_under_way(worker, define):
    @define
    def script(run):
        run.wait([run.start(double.using(run_after=600), run.slot.hour)])

    beat = SimulatedBeat({"flow": entry(3600, script)})
    beat.run_through("2026-03-02 14:00", "2026-03-02 17:00", timedelta(hours=1), after_each=worker.run_due)
    assert [outcome for _, outcome, _ in ledger()] == [None, "overlap", None]
    assert Child.objects.count() == 1


def test_a_child_has_its_parents_headers_and_queue_unless_it_has_its_own(worker, define, settings):
    settings.JOBS_TASKS = {double.name: {"queue": "its own"}}

    @define
    def part(run):
        return part.request.get("tenant")

    @define
    def script(run):
        return run.wait([run.start(part), run.start(double, 1)])

    handle = script.apply_async(queue="the parent's", headers={"tenant": "acme"})
    assert worker.run_due("the parent's") == ["waiting", "succeeded"]
    assert worker.run_due("its own") == ["succeeded"]
    worker.run_due("the parent's")
    assert handle.result == ["acme", 2]


@pytest.mark.parametrize("guarded", [True, False])
@pytest.mark.parametrize("turn_ends_by", ["a wait", "a crash", "a sleep", "a crash, with no wait"])
def test_changed_arguments_are_an_error_before_the_look_alike_runs(worker, define, remove_guard, guarded, turn_ends_by):
    if not guarded:
        remove_guard("noticing changed arguments")
    clock = count()

    @define
    def script(run):
        child = run.start(double, min(next(clock), 1))
        if turn_ends_by.startswith("a crash") and run.attempt == 1:
            raise RuntimeError
        if turn_ends_by == "a sleep":
            run.sleep("nap", 60)
        if "no wait" not in turn_ends_by:
            run.wait([child])

    handle = script.enqueue()
    worker.run_due()
    let_pass(60)
    worker.run_due()
    assert (Note.texts() == ["double 0"]) == guarded
    assert ("arguments of run.start have changed" in reason(handle)) == guarded


def test_a_child_that_is_no_longer_started_is_an_error_too(worker, define):
    Member.objects.create()

    @define
    def part(run, pk):
        Member.objects.filter(pk=pk).update(visits=1)

    @define
    def script(run):
        run.wait([run.start(part, member.pk) for member in Member.objects.filter(visits=0)])

    handle = script.enqueue()
    worker.run_due()
    assert "Work them out in a run.step" in reason(handle)


def test_a_named_child_keeps_its_first_arguments(worker, define):
    clock = count()

    @define
    def script(run):
        return [run.wait([run.start(double.using(name=("round", n)), next(clock))]) for n in range(2)]

    handle = script.enqueue()
    worker.run_due()
    assert (handle.result, Note.texts()) == ([[0], [4]], ["double 0", "double 2"])


def test_a_deploy_may_add_a_child_before_the_others_and_a_wait_for_a_named_one(worker, define):
    @define
    def script(run):
        for number in (1, 2):
            run.wait([run.start(double, number)])
        run.sleep("deploy", 60)

    handle = script.enqueue()
    worker.run_due()

    @define
    def script(run):
        run.wait([run.start(double.using(name="first"), 8)])
        return run.wait([run.start(fails_until, "open"), run.start(double, 1)]), run.wait([run.start(double, 2)])

    Latch.open("open")
    let_pass(60)
    worker.run_due()
    assert handle.result == [["open", 2], [4]]
    assert Note.texts() == ["double 1", "double 2", "double 8", "tries open"]


def test_a_failed_child_fails_its_parent_for_good_once_all_have_ended(worker, define):
    @define
    def script(run):
        run.wait([run.start(fails_until, "x"), run.start(double, 1)])

    handle = script.enqueue()
    worker.run_due()
    assert outcomes(handle) == ["failed", "succeeded"]
    assert driver.attempts(handle.id) == [(1, "waiting"), (1, "failed")]
    assert reason(handle) == (
        f"ChildFailed: 1 of 2 children ended badly: run {children(handle)[0]} of {fails_until.name} (failed). "
        "GiveUp: x is shut"
    )


def test_child_failed_can_be_caught(worker, define):
    @define
    def script(run):
        try:
            return run.wait([run.start(fails_until, "x")])
        except ChildFailed:
            return run.wait([run.start(double, 1)])

    handle = script.enqueue()
    worker.run_due()
    assert (handle.outcome, handle.result, Note.texts()) == ("succeeded", [2], ["tries x", "double 1"])


@pytest.mark.parametrize("value", [None, Member(), "x" * 300_000], ids=["none", "not JSON", "too large"])
def test_with_continue_a_bad_child_gives_none_and_degrades_its_parent(worker, define, value):
    @define
    def part(run):
        return value

    @define
    def script(run):
        return run.wait([run.start(part), run.start(double, 1)], on_error="continue")

    handle = script.enqueue()
    worker.run_due()
    assert (handle.outcome, handle.result) == ("succeeded" if value is None else "degraded", [None, 2])
    assert ("Its result is not stored" in reason(handle)) == (value is not None)


def test_a_parent_that_does_not_wait_leaves_its_children_to_go_on(worker, define):
    @define
    def script(run):
        run.start(double, 1)

    handle = script.enqueue()
    worker.run_due()
    assert (driver.attempts(handle.id), outcomes(handle)) == ([(1, "succeeded")], ["succeeded"])


def two_under_one_name(run):
    run.start(double.using(name="a", run_after=60), 1)
    run.start(double.using(name="a"), 2)


REFUSED = {
    "not a child that this run has started": lambda run: run.wait([double.using(run_after=60).enqueue(1)]),
    "takes a list of the handles": lambda run: run.wait(run.id),
    "takes a job": lambda run: run.start(print),
    "takes no key": lambda run: run.start(double.using(key="a"), 1),
    "two different children": two_under_one_name,
    "must be 'raise' or 'continue'": lambda run: run.spread(visit_span, Member.objects, on_error="stop"),
    "do not fit": lambda run: run.spread(visit_span, Member.objects, "one too many"),
    "takes a queryset": lambda run: run.spread(visit_span, [1, 2]),
    "identifies a child": lambda run: double.using(name="a").enqueue(1),
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_input_is_refused_and_nothing_is_half_stored(worker, define, message):
    Member.objects.create()

    @define
    def script(run):
        REFUSED[message](run)

    handle = script.enqueue()
    worker.run_due()
    assert (handle.outcome, message in reason(handle)) == ("failed", True), reason(handle)
    assert (len(children(handle)), FlowStep.objects.count()) == (message == "two different children", 0)


def test_a_spread_chooses_its_ranges_once(worker):
    members = Member.objects.bulk_create(Member() for _ in range(7))
    handle = visit_all.enqueue(3)
    worker.run_next()
    Member.objects.filter(pk=members[0].pk).delete()
    late = Member.objects.create()
    worker.run_due()
    spans = [json.loads(Run.objects.get(pk=child).arguments)[0][0] for child in children(handle)]
    assert spans == [[members[first].pk, members[last].pk] for first, last in [(0, 2), (3, 5), (6, 6)]]
    assert handle.result == [2, 3, 1]
    assert list(Member.objects.exclude(visits=1)) == [late]


@pytest.mark.parametrize("rows", [0, 1, 2, 3, 4])
def test_a_spread_takes_any_order_and_primary_keys_of_text(worker, define, rows):
    for key in "dcba"[:rows]:
        Session.objects.create(pk=key, expire_date=driver.now())

    @define
    def part(run, span):
        return list(Session.objects.filter(pk__range=span).order_by("pk").values_list("pk", flat=True))

    @define
    def script(run):
        return run.spread(part, Session.objects.order_by("-pk"), size=2)

    handle = script.enqueue()
    worker.run_due()
    keys = sorted("dcba"[:rows])
    assert handle.result == [keys[first : first + 2] for first in range(0, rows, 2)]


@pytest.mark.parametrize(("name", "outcome"), [(None, "failed"), ("by name", "succeeded")])
def test_a_spread_whose_arguments_change_is_not_done_twice(worker, define, name, outcome):
    Member.objects.create()
    clock = count()

    @define
    def part(run, span, tick):
        Note.write(f"tick {tick}")

    @define
    def script(run):
        run.spread(part.using(name=name), Member.objects, next(clock))

    handle = script.enqueue()
    worker.run_due()
    assert (Note.texts(), handle.outcome) == (["tick 0"], outcome)


def test_a_spread_past_the_limit_starts_no_child(worker, monkeypatch):
    monkeypatch.setattr("teei.jobs.api.children.MOST_CHILDREN", 3)
    Member.objects.bulk_create(Member() for _ in range(7))
    handle = visit_all.enqueue(2)
    assert worker.run_due() == ["failed"]
    assert (children(handle), "larger size" in reason(handle)) == ([], True)


def test_a_job_that_starts_itself_for_ever_is_refused(worker, define):
    @define
    def script(run):
        run.start(script)

    script.enqueue()
    assert worker.run_due() == ["succeeded"] * 32 + ["failed"]


def test_a_pause_of_the_childrens_job_holds_them_and_so_their_parent(worker):
    operations.pause_job(double.name, who="a test")
    handle = pipeline.enqueue()
    assert worker.run_due() == ["waiting"]
    operations.resume_job(double.name, who="a test")
    worker.run_due()
    assert (handle.result, Ticket.objects.count()) == (12, 0)


def test_a_spread_whose_arguments_change_is_an_error_even_when_no_row_is_left(worker, define):
    turns = iter(range(10))

    @define
    def part(run, span, _):
        Member.objects.all().delete()

    @define
    def script(run):
        run.spread(part, Member.objects.all(), next(turns))

    Member.objects.create()
    handle = script.enqueue()
    worker.run_due()
    assert (handle.outcome, "have changed" in reason(handle)) == ("failed", True)
