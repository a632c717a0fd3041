import pytest
from celery import Task
from django.core import checks
from django.db import connection, transaction

from teei.jobs import Snooze, job
from teei.jobs.errors import GiveUp
from teei.jobs.models import Attempt, Run, Ticket
from teei.jobs.reports import snapshot
from tests.club.models import Note
from tests.groups.tasks import batched, other
from tests.limits.helpers import let_pass
from tests.limits.tasks import push
from tests.limits.test_debounce import elsewhere
from tests.support import driver
from tests.support.controls import must_fail
from tests.support.engine import SimulatedBeat, entry, ledger


def sizes():
    """Of the call that wrote each note."""
    return list(Note.objects.order_by("pk").values_list("attempt", flat=True))


@pytest.fixture
def in_lane(lane, settings):
    settings.JOBS_TASKS = {batched.name: {"lane": "crm"}}
    return lane


def test_its_writes_and_its_runs_outcomes_commit_together(worker):
    batched.enqueue_many(zip("abcdefg"))
    worker.run_one_message()
    attempts = driver.sql("SELECT xmin::text FROM teei_jobs_attempt")
    assert (sizes(), len({row["xmin"] for row in attempts})) == ([5] * 5 + [2] * 2, 2)


def test_runs_that_have_messages_make_up_the_number(worker):
    batched.enqueue_many(zip("abc"))
    assert (worker.run_next(), worker.run_due(), sizes()) == (["succeeded"] * 3, [], [3] * 3)


def test_it_is_halved_until_the_bad_runs_stand_alone(worker, inside, settings):
    settings.JOBS_TASKS, calls = {batched.name: {"batch": 8}}, []
    inside(lambda run, texts: calls.append(len(texts)))
    batched.enqueue_many(zip([*"abcde", "bad", *"fg"]))
    worker.run_one_message()
    assert (calls, Note.texts(), Attempt.objects.count()) == ([8, 4, 4, 2, 1, 1, 2], list("abcdefg"), 8)


def test_with_its_budget_spent_it_is_not_halved_and_its_runs_go_alone(worker, inside, tune):
    inside(lambda run, texts: tune("budget left", 0))
    batched.enqueue_many(zip(["a", "bad", "b"]))
    assert worker.run_one_message() == []
    assert (sorted(worker.run_due()), sizes()) == (["failed", "succeeded", "succeeded"], [1, 1])


def test_an_error_after_the_commit_repeats_nothing(worker, inside, caplog):
    inside(lambda run, texts: transaction.on_commit(lambda: 1 / 0))
    batched.enqueue_many(zip("abc"))
    assert (worker.run_one_message(), sizes()) == (["succeeded"] * 3, [3] * 3)
    assert "ZeroDivisionError" in caplog.text


def test_a_renewal_does_not_fail_it_under_a_stricter_default_isolation(worker, inside):
    inside(lambda run, texts: elsewhere(driver.sql, "UPDATE teei_jobs_ticket SET renewed_at = now()").result(30))
    batched.enqueue_many(zip("abc"))
    driver.sql(f"ALTER DATABASE {connection.settings_dict['NAME']} SET default_transaction_isolation = serializable")
    try:
        driver.disconnect()
        assert (worker.run_one_message(), sizes()) == (["succeeded"] * 3, [3] * 3)
    finally:
        driver.sql(f"ALTER DATABASE {connection.settings_dict['NAME']} RESET ALL")
        driver.disconnect()


def test_a_batch_has_one_seat_and_each_run_spends_the_rate(worker, in_lane, inside):
    in_lane(seats=2, rate="7/h")
    taken = []
    inside(lambda run, texts: taken.append(elsewhere(snapshot.take).result(30).lanes["crm"].running))
    batched.enqueue_many(zip("abcdefghij"))
    assert [len(worker.run_one_message()) for _ in range(2)] == [5, 2]
    assert (taken, worker.run_due()) == ([1, 1], [])
    let_pass(3600)
    assert len(worker.run_one_message()) == 3


def test_without_counting_it_exceeds_the_rate(worker, remove_guard, request):
    remove_guard("a batch's rate")
    must_fail(test_a_batch_has_one_seat_and_each_run_spends_the_rate, request)


def test_a_half_whose_batch_has_lost_its_seat_commits_nothing(worker, in_lane, inside):
    *_, last = map(batched.enqueue, ["a", "b", "bad", "c"])
    inside(lambda run, texts: texts == ["a", "b"] and elsewhere(last.cancel).result(30))
    worker.run_one_message()
    assert Note.texts() == []


def test_without_that_it_commits_beside_whoever_has_the_seat_now(worker, remove_guard, request):
    remove_guard("a batch's seat")
    must_fail(test_a_half_whose_batch_has_lost_its_seat_commits_nothing, request)


def test_a_batch_is_of_one_partition_and_keeps_its_order(worker, in_lane):
    in_lane(seats_each=1)
    for task, text in [(batched, "a1"), (batched, "a2"), (batched, "b1"), (push, "a3"), (batched, "a4")]:
        task.using(partition=text[0]).enqueue(text)
    worker.run_due()
    assert [text for text in Note.texts() if text < "b"] == ["a1", "a2", "a3", "a4"]
    assert sorted(sizes()) == [0, 1, 1, 2, 2]


def test_without_that_it_passes_another_jobs_run(worker, remove_guard, request):
    remove_guard("a batch's order")
    must_fail(test_a_batch_is_of_one_partition_and_keeps_its_order, request)


def test_a_batch_does_not_pass_a_run_of_its_partition_that_a_caller_holds(worker, in_lane):
    in_lane(seats_each=1)
    for text in "abcd":
        batched.using(partition="ann", debounce=text).enqueue(text)
    with transaction.atomic():
        batched.using(partition="ann", debounce="c").enqueue("C")
        elsewhere(worker.run_one_message).result(30)
    worker.run_due()
    assert Note.texts() == list("abCd")


def test_a_batch_has_one_of_its_partitions_seats(worker, in_lane, inside):
    in_lane(seats_each=2)
    batched.using(partition="ann").enqueue_many(zip("abc"))
    inside(
        lambda run, texts: elsewhere(lambda: (push.using(partition="ann").enqueue("beside"), worker.run_due())).result(
            30
        )
    )
    worker.run_one_message()
    assert (Note.texts(), sizes()[:3]) == ([*"abc", "beside"], [3] * 3)


class InATransaction(Task):
    def __call__(self, *args):
        with transaction.atomic():
            super().__call__(*args)
            raise ValueError("The commit failed.")


@job(batch=2, base=InATransaction, attempts=1)
def wrapped(run, texts):
    Note.write("undone")


def test_a_batch_that_its_base_class_rolls_back_has_failed(worker):
    handle = wrapped.enqueue("a")
    assert (worker.run_due(), handle.outcome, Note.texts()) == (["failed"], "failed", [])


def test_a_slot_is_a_batch_of_one(worker):
    SimulatedBeat({"tick": entry(60, batched, args=["a"])}).tick("2026-03-02 10:00").tick("2026-03-02 10:01")
    worker.run_due()
    assert ([how for _, how, _ in ledger()], Note.texts()) == (["succeeded"], ["a"])


def snooze(run):
    raise Snooze(1)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda run: run.idempotency_key(),
        lambda run: run.step("one", int),
        lambda run: run.start(other, "x"),
        lambda run: run.sleep("nap", 1),
        snooze,
    ],
)
def test_what_belongs_to_one_run_is_refused(worker, inside, misuse):
    inside(lambda run, texts: misuse(run))
    batched.enqueue_many(zip("ab"))
    worker.run_one_message()
    assert ["has batch=, and cannot use" in run.reason for run in Run.objects.all()] == [True, True]
    assert not (Note.texts() or Ticket.objects.exists())


@job(batch=2)
def returns(run, values):
    Note.write("undone")
    return values[0]


@pytest.mark.parametrize(("value", "words"), [([1, 2], "gave 2 results"), (7, "gave one int"), ("x", "gave one str")])
def test_a_result_that_is_not_one_for_each_item_rolls_back(transactional_db, value, words):
    with pytest.raises(GiveUp, match=words):
        returns(value)
    assert Note.texts() == []


@pytest.mark.parametrize(("args", "kwargs"), [((), {}), ((1, 2), {}), ((), {"texts": [1]})])
def test_a_run_takes_one_positional_argument(db, args, kwargs):
    with pytest.raises(TypeError, match="one positional argument"):
        batched.enqueue(*args, **kwargs)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("tests.club.tasks.plain", "for jobs only"),
        ("tests.asynchronous.tasks.double", "async"),
        ("jobs.outbox.mail", "and a list"),
        ("tests.club.tasks.every_slot", "and a list"),
    ],
)
def test_a_check_names_what_cannot_be_a_batch(settings, name, words):
    __import__(name.rpartition(".")[0])
    settings.JOBS_TASKS = {name: {"batch": 2}}
    assert [words in each.msg for each in checks.run_checks(tags=["jobs"]) if each.obj == name] == [True]
