from datetime import timedelta

import pytest
from django.db import transaction
from django.db.models import F

from teei.jobs import operations, retention
from teei.jobs.models import Run, Ticket, Turn
from tests.club.models import Note
from tests.limits.helpers import let_pass
from tests.limits.tasks import fan, pull, push
from tests.support import driver

ROWS_READ = """
SELECT sum(pg_stat_get_xact_tuples_returned(oid))::int AS rows FROM pg_class
WHERE relname LIKE 'teei_%%' AND relnamespace = current_schema()::regnamespace
"""


def enqueue(*texts, task=push, **options):
    """The first letter is the partition."""
    return [task.using(partition=text[0], **options).enqueue(text) for text in texts]


@pytest.mark.parametrize(
    ("guard", "order"), [(None, "a1 b1 c1 a2 b2 a3 a4"), ("going to the back", "a1 a2 a3 a4 b1 b2 c1")]
)
def test_partitions_take_turns(worker, lane, remove_guard, guard, order):
    remove_guard(*filter(None, [guard]))
    with transaction.atomic():
        enqueue("a1", "a2", "a3", "a4", "b1", "b2", "c1")
    worker.run_due()
    assert Note.texts() == order.split()


def test_a_long_backlog_delays_another_customer_by_one_turn(worker, lane):
    push.using(partition="a").enqueue_many((f"a{number}",) for number in range(5000))
    worker.run_next()
    enqueue("b")
    for _ in range(3):
        worker.run_next()
    assert (Note.texts(), Turn.objects.count()) == (["a0", "a1", "a2", "b"], 1)


@pytest.mark.parametrize(("guard", "started"), [(None, 3), ("a partition's seats", 4)])
def test_the_claim_keeps_a_partitions_seats(db, lane, remove_guard, guard, started):
    remove_guard(*filter(None, [guard]))
    lane(seats_each=2)
    assert sum(bool(driver.start(each.id, push)) for each in enqueue("a1", "a2", "a3", "b1")) == started


def test_admission_sends_each_partition_only_what_it_may_start(worker, lane):
    lane(seats=8, seats_each=2, rate_each="3/h")
    enqueue("a1", "a2", "a3", "a4", "b1")
    push.enqueue("in no partition")
    worker.send()
    assert sorted(Ticket.objects.exclude(sent_at=None).values_list("partition", flat=True)) == ["", "a", "a", "b"]
    assert len(worker.run_due()) == 5
    let_pass(3600)
    assert len(worker.run_due()) == 1


@pytest.mark.parametrize("guard", [None, "order across jobs"])
def test_with_one_seat_a_partitions_runs_start_in_order_whatever_their_job(worker, lane, remove_guard, guard):
    remove_guard(*filter(None, [guard]))
    lane(seats_each=1)
    with transaction.atomic():
        for number, task in enumerate([push, pull, pull, push, push, pull]):
            enqueue(f"a{number}", task=task)
    worker.run_due()
    assert (Note.texts() == [f"a{number}" for number in range(6)]) == (not guard)


def test_a_run_that_backs_off_is_put_off_or_is_paused_blocks_nobody(worker, lane):
    lane(seats_each=1)
    operations.pause_job(pull.name, who="test")
    enqueue("flaky"), enqueue("f later", run_after=3600), enqueue("f paused", task=pull), enqueue("f last")
    assert worker.run_due() == ["failed", "succeeded"]
    operations.resume_job(pull.name, who="test")
    Ticket.objects.update(due_at=F("due_at") - timedelta(hours=2))
    worker.run_due()
    assert sorted(Note.texts()) == ["f last", "f later", "f paused", "flaky"]


def test_a_run_that_is_too_late_blocks_nobody(worker, lane):
    lane(seats_each=1)
    with transaction.atomic():
        late, _ = enqueue("a late", "a next")
        Ticket.objects.filter(pk=late.id).update(late_at=F("due_at"))
    worker.run_due()
    assert Note.texts() == ["a next"]


def test_a_lost_message_keeps_its_place(worker, lane):
    lane(seats_each=1)
    enqueue("a1", "a2")
    worker.register()
    worker.lose_messages()
    worker.replace_lost_messages()
    worker.run_due()
    assert Note.texts() == ["a1", "a2"]


def test_runs_with_no_partition_go_by_their_age_and_priority_comes_before_turns(worker, lane):
    with transaction.atomic():
        enqueue("a1", "a2")
        push.enqueue("plain")
        enqueue("b1"), enqueue("c1", "c2", priority=1)
    worker.run_due()
    assert Note.texts() == ["c1", "c2", "a1", "plain", "b1", "a2"]


def test_a_child_and_an_operators_retry_keep_their_partition_and_priority(worker, lane):
    fan.enqueue(["a"])
    worker.run_next()
    child = Run.objects.get(job=push.name).pk
    operations.cancel(child, who="test")
    operations.retry(child, who="test")
    assert Ticket.objects.values_list("partition", "priority").get(pk=child) == ("a", 3)


def test_pruning_takes_only_the_turns_that_no_run_needs(worker, lane):
    gone, _ = enqueue("a", "b", run_after=3600)
    gone.cancel()
    retention.prune()
    assert list(Turn.objects.values_list("partition", flat=True)) == ["b"]


def add_partitions(numbers, **options):
    """Each has one run."""
    with transaction.atomic():
        handles = push.using(**options).enqueue_many([("x",)] * len(numbers))
        given = {"ids": [each.id for each in handles], "names": [str(number) for number in numbers]}
        driver.sql(
            "UPDATE teei_jobs_ticket SET partition = name FROM unnest(%(ids)s::uuid[], %(names)s::text[]) n (id, name) "
            "WHERE run_id = id",
            **given,
        )
        driver.sql(
            "INSERT INTO teei_jobs_start SELECT 'crm', name, now(), 1, now() FROM unnest(%(names)s::text[]) name",
            **given,
        )


@pytest.mark.parametrize(
    ("rate", "run_after", "guard"),
    [("2/h", 0, None), ("2/h", 3600, None), ("1/h", 0, None), ("1/h", 0, "putting a turn off")],
    ids=["ready", "put off", "at their rate", "unguarded"],
)
def test_admission_costs_what_it_sends_however_many_partitions_wait(
    worker, lane, settings, remove_guard, rate, run_after, guard
):
    remove_guard(*filter(None, [guard]))
    settings.JOBS_ARMED, costs = [], []
    lane(seats=2, rate_each=rate)
    push.enqueue_many([("x",)] * 3000)
    Ticket.objects.update(sent_at=driver.now())
    driver.sql("VACUUM ANALYZE teei_jobs_ticket")  # The plans are made for a table in which nothing waited.
    driver.forget_everything()
    for numbers in (range(20), range(20, 20 + (400 if guard else 3000))):
        add_partitions(numbers, run_after=run_after)
        for _ in range(4):  # A partition that has spent its rate is looked at once.
            driver.admit()
        Ticket.objects.exclude(sent_at=None).delete()
        enqueue(*"ab" if len(costs) else "cd")
        driver.sql("VACUUM teei_jobs_ticket, teei_jobs_turn")
        with transaction.atomic():
            before = driver.sql(ROWS_READ)[0]["rows"]
            assert len(driver.admit()) == 2
            costs.append(driver.sql(ROWS_READ)[0]["rows"] - before)
        Ticket.objects.exclude(sent_at=None).delete()
    assert (costs[1] < 2 * costs[0]) == (not guard), costs


@pytest.mark.parametrize("limits", [{"rate_each": "100/s"}, {"seats": 4}])
def test_a_partition_that_waits_for_its_rate_follows_a_new_one(worker, lane, limits):
    lane(rate_each="1/d")
    push.using(partition="ann").enqueue_many(zip("abc"))
    assert len(worker.run_due()) == 1
    driver.follow_the_settings()
    assert driver.sql("SELECT id FROM teei_jobs_turn WHERE at <= now()") == worker.run_due() == []
    lane(**limits)
    assert worker.run_due() == []
    driver.follow_the_settings()
    assert len(worker.run_due()) == 2


def test_runs_that_wait_follow_their_job_to_a_new_lane(worker, lane, settings):
    lane(rate="1/d")
    push.using(partition="ann").enqueue_many(zip("abc"))
    assert len(worker.run_due()) == 1
    settings.JOBS_TASKS = {push.name: {"lane": "pair"}}
    assert worker.run_due() == []
    driver.follow_the_settings()
    assert len(worker.run_due()) == 2


def test_messages_that_no_worker_takes_do_not_keep_a_partitions_rate(worker, lane, settings):
    lane(seats=4, rate_each="2/s")
    settings.JOBS_TASKS = {pull.name: {"queue": "nobody"}}
    pull.using(partition="ann").enqueue_many(zip("ab"))
    push.using(partition="ann").enqueue("c")
    worker.age_messages(3)
    assert worker.run_due() == ["succeeded"]
