"""A slot's hooks take time, and meanwhile the owner or an operator may do something to its run."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.db import transaction

from teei.jobs import operations
from teei.jobs.models import Run, Ticket
from tests.club.tasks import note
from tests.jobs.examples import fire, outcomes
from tests.support import driver
from tests.support.engine import SimulatedBeat, entry
from tests.support.waiting import until

WAITS_FOR_US = "SELECT pid FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))"
FREE_RUNS = "SELECT id FROM teei_jobs_run FOR UPDATE SKIP LOCKED"


def test_a_run_that_becomes_the_next_slots_keeps_that_slots_max_late(worker, configure, settings):
    settings.JOBS_TASKS = {note.name: {"max_late": 7200}}
    now, hour = driver.now(), timedelta(hours=1)
    configure(task_routes=[lambda *_, **__: beat.tick(now) and None])
    beat = SimulatedBeat({"p": entry(hour, note)}).tick(now - 2 * hour).tick(now - hour)
    worker.send()
    assert Ticket.objects.values_list("slot", "late_at").get() == (now, now + 2 * hour)


def test_an_unwatched_task_that_is_cancelled_is_not_sent(worker, broker, configure, settings):
    settings.JOBS_TASKS = {"elsewhere.task": {"watch": False}}
    configure(task_routes=[lambda *_, **__: operations.cancel(Ticket.objects.get().pk, who="test")])
    fire("elsewhere.task")
    worker.send()
    assert (outcomes(), broker.llen("celery")) == (["cancelled"], 0)


def store_the_context(message):
    driver.pass_hooks([message])


def end_the_wait(message):
    operations.retry(message.run_id, who="test")


@pytest.mark.parametrize("act", [store_the_context, end_the_wait])
def test_whoever_waits_for_a_ticket_leaves_its_run_free_for_the_holder_to_end(worker, configure, act):
    configure(task_routes=[lambda *_, **__: {"queue": "chosen"}])
    fire(note)
    (message,) = driver.admit()
    with ThreadPoolExecutor(1) as other:
        with transaction.atomic():
            Ticket.objects.select_for_update().get()
            acting = other.submit(act, message)
            other.submit(driver.disconnect)
            until(lambda: driver.sql(WAITS_FOR_US))
            free = driver.sql(FREE_RUNS)
        acting.result()
    assert free == [{"id": Run.objects.get().pk}]
