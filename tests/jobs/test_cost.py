"""What work costs, in counts that no machine's speed changes. The timed figures are in `benchmarks`."""

from contextlib import contextmanager
from datetime import timedelta
from unittest import mock

import pytest
from django.db import connection
from django_celery_beat.models import IntervalSchedule, PeriodicTask
from redis import Connection

from teei.jobs import db, job, registry
from teei.jobs.compat import publishing
from teei.jobs.ledger.opening import Draft, open_runs
from teei.jobs.models import Origin
from teei.jobs.owner import cursors
from teei.jobs.worker import hooks
from teei.jobs.worker.intake import Intake
from tests.club import tasks
from tests.club.models import Member, Note
from tests.support.engine import SimulatedBeat


@job
def greets(run):
    run.sweep(Member.objects.all(), lambda member: Note.write(member.pk), key=lambda member: member.pk)


@contextmanager
def counted(raw, path):
    """Round trips as libpq saw them, and transactions that wrote as the server numbered them."""

    def next_transaction():
        return int(raw.execute("SELECT pg_snapshot_xmax(pg_current_snapshot())::text").fetchone()[0])

    cost, first = {}, next_transaction()
    with path.open("w") as trace:
        raw.pgconn.trace(trace.fileno())
        yield cost
        raw.pgconn.untrace()
    cost.update(round_trips=path.read_text().count("\tReadyForQuery\t"), commits=next_transaction() - first)


@pytest.mark.skipif("sys.platform != 'linux'", reason="psycopg can trace libpq only on Linux.")
class TestOnTheWire:
    def test_a_guarded_run_takes_five_round_trips_and_three_commits(self, worker, monkeypatch, tmp_path):
        """The claim; BEGIN with the fence and the key; the job's INSERT; COMMIT; the reset with the outcome."""
        intake = Intake(dedicated=True)
        monkeypatch.setattr(hooks, "intake", intake)
        for key in range(11):
            tasks.keyed.enqueue(str(key))
        connection.close()
        worker.deliver(worker.fetch())
        with intake._session._raw as kept, counted(kept, tmp_path / "trace") as cost:
            while message := worker.fetch():
                worker.deliver(message)
        assert Note.objects.count() == 11
        assert cost["round_trips"] == 10 * 5
        assert 10 * 3 <= cost["commits"] < 10 * 4  # Autovacuum takes a number now and then.

    def test_a_swept_row_takes_three_round_trips_and_one_commit(self, worker, tmp_path):
        Member.objects.bulk_create(Member() for _ in range(200))
        with counted(connection.connection, tmp_path / "trace") as cost:
            greets()
        assert Note.objects.count() == 200
        assert (cost["round_trips"] // 200, cost["commits"] // 200) == (3, 1)


def test_a_backlog_is_published_in_one_round_trip(worker, broker):
    tasks.keyed.enqueue("connects and declares the queue")
    open_runs([Draft(registry.policy(tasks.keyed.name), Origin.ENQUEUE) for _ in range(100)])
    send = Connection.send_packed_command
    with mock.patch.object(Connection, "send_packed_command", autospec=True, side_effect=send) as sends:
        assert worker.send() == 100
    assert (sends.call_count, broker.llen("celery")) == (1 if publishing.BATCHES.applies else 100, 101)


@pytest.mark.django_db
def test_an_idle_owner_compares_no_rows_until_one_is_written(monkeypatch):
    interval = IntervalSchedule.objects.create(every=1, period="days")
    PeriodicTask.objects.create(name="daily", task=tasks.note.name, interval=interval)
    beat, start = SimulatedBeat(), db.now()
    beat.run_through(start, start + timedelta(minutes=2))
    scans, edited = [], cursors.edited
    monkeypatch.setattr(cursors, "edited", lambda: scans.append(edited()) or scans[-1])

    beat.run_through(start + timedelta(minutes=3), start + timedelta(minutes=9))
    assert scans == []
    IntervalSchedule.objects.update(every=2)
    beat.tick(start + timedelta(minutes=10))
    assert scans == [[PeriodicTask.objects.get().pk]]
