"""What one message costs, in counts that no machine's speed changes."""

from unittest import mock

from redis import Connection

from teei.jobs.compat import publishing
from tests.club import tasks
from tests.support import driver


def test_while_queries_are_logged_each_statement_of_a_run_is_in_the_log(worker, django_assert_num_queries):
    tasks.keyed.enqueue("a")
    message = worker.fetch()
    with django_assert_num_queries(6) as captured:
        worker.deliver(message)
    # The claim; then BEGIN, the fence with its key, the job's own INSERT and COMMIT; then the outcome.
    verbs = [query["sql"].split()[0] for query in captured]
    assert verbs == [
        "SELECT",
        "BEGIN",
        "SELECT",
        "INSERT",
        "COMMIT",
        "SELECT",
    ]


def test_a_backlog_is_published_in_one_round_trip(worker, broker):
    worker.register()
    tasks.keyed.enqueue("connects and declares the queue")
    driver.store(tasks.keyed, 100)
    send = Connection.send_packed_command
    with mock.patch.object(Connection, "send_packed_command", autospec=True, side_effect=send) as sends:
        assert worker.send() == 100
    assert (sends.call_count, broker.llen("celery")) == (1 if publishing.BATCHES.applies else 100, 101)
