from contextlib import nullcontext

import psycopg
import pytest
from django.db import OperationalError, connection

from teei.jobs import db, job, prepared
from teei.jobs.worker import hooks
from teei.jobs.worker.intake import Intake
from tests.club import tasks
from tests.club.models import Note


@job
def discards_all(run):
    with connection.cursor() as cursor:
        cursor.execute("DISCARD ALL")


class Unwrapped(nullcontext):
    def __call__(self, function):
        return function


def kept():
    with connection.cursor() as cursor:
        cursor.execute("SELECT count(*), sum(generic_plans + custom_plans) FROM pg_prepared_statements")
        return cursor.fetchone()


def test_a_run_reuses_three_statements_and_prepares_none_of_the_jobs_own(worker):
    connection.close()
    for n in range(5):
        tasks.keyed.enqueue(str(n))
    worker.drain()
    assert kept() == (3, 3 * 5)


def test_behind_a_pooler_nothing_is_prepared(worker):
    connection.close()
    connection.ensure_connection()
    prepared.Plans.of(connection.connection).usable = False
    for n in range(3):
        tasks.keyed.enqueue(str(n))
    worker.drain()
    assert (kept()[0], Note.objects.count()) == (0, 3)
    connection.close()


def test_a_job_that_discards_them_still_stores_its_outcome(worker):
    handles = [tasks.note.enqueue(), tasks.note.enqueue(), discards_all.enqueue(), tasks.note.enqueue()]
    worker.drain()
    connection.close()
    assert [handle.outcome for handle in handles] == ["succeeded"] * 4


def test_a_reset_that_fails_counts_as_a_broken_connection_and_not_as_the_statements_error(worker):
    prepared.rows("SELECT %(n)s::int AS n", n=1)
    prepared.Plans.of(connection.connection).put_off(b"BEGIN; SELECT 1 / 0; COMMIT;")
    with pytest.raises(OperationalError, match="could not be reset"):
        prepared.rows("SELECT %(n)s::int AS n", n=2)
    connection.close()


@pytest.mark.parametrize(("guarded", "effects"), [(True, 1), (False, 0)])
def test_a_connection_that_dies_as_it_is_asked_about_a_pooler_costs_no_message(
    worker, postgres, monkeypatch, guarded, effects
):
    """The guard turns psycopg's error into Django's, after which the claim is tried again."""
    plans_of = prepared.Plans.of

    def dying_once(raw):
        monkeypatch.setattr(prepared.Plans, "of", plans_of)
        with psycopg.connect(postgres.url) as other:
            other.execute("SELECT pg_terminate_backend(%s, 5000)", [raw.info.backend_pid])
        return plans_of(raw)

    tasks.keyed.enqueue("a")
    connection.close()
    intake = Intake(dedicated=True)
    monkeypatch.setattr(hooks, "intake", intake)
    monkeypatch.setattr(prepared.Plans, "of", dying_once)
    if not guarded:
        monkeypatch.setattr(db.connection(), "wrap_database_errors", Unwrapped())
    worker.deliver(worker.fetch())
    intake._session._forget()
    db.disconnect()
    assert Note.objects.count() == effects


@pytest.mark.parametrize("text", ["'); DROP TABLE club_note; --", "back\\slash %s %(n)s $1", "Zoë 🎉"])
def test_text_stays_text(worker, text):
    assert prepared.rows("SELECT %(text)s::text AS text", text=text) == [{"text": text}]
