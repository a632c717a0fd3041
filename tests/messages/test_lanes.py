"""A run that waits for a seat waits in the database."""

from teei.jobs import job
from teei.jobs.models import Run
from tests.club.models import Note
from tests.jobs.examples import seated
from tests.support import driver


@job(lane="pair", queue="nobody-listens")
def stranded(run):
    pass


def test_waiting_runs_hold_no_worker_and_each_ending_hands_its_seat_to_the_oldest(worker, broker):
    for n in range(8):
        seated.enqueue(str(n))
    while message := worker.fetch():  # No owner takes part.
        assert broker.llen("celery") <= 1
        worker.deliver(message)
    assert Note.texts() == list("01234567")


def test_runs_that_no_worker_takes_do_not_block_their_lane(worker, broker):
    for _ in range(5):
        stranded.enqueue()
    handle = seated.enqueue("good")
    for _ in range(3):
        worker.age_messages(seconds=3)
        worker.drain()
    assert (handle.outcome, broker.llen("nobody-listens")) == ("succeeded", 2)


def test_a_message_that_finds_the_lane_full_is_sent_again_and_is_no_duplicate(worker):
    handle = seated.enqueue("late")
    holds = [driver.start(seated.enqueue(str(n)).id, seated) for n in range(2)]
    assert worker.deliver(worker.fetch()) == "IGNORED"
    assert holds[0].succeed()
    worker.drain()
    assert (handle.outcome, Run.objects.get(pk=handle.id).duplicates) == ("succeeded", 0)
