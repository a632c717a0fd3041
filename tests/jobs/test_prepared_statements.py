from django.db import connection

from jobs import job, prepared
from tests.club import tasks
from tests.club.models import Note


@job
def discards_all(run):
    with connection.cursor() as cursor:
        cursor.execute("DISCARD ALL")


def kept():
    with connection.cursor() as cursor:
        cursor.execute("SELECT count(*), sum(generic_plans + custom_plans) FROM pg_prepared_statements")
        return cursor.fetchone()


def test_a_run_reuses_three_statements_and_prepares_none_of_the_jobs_own(worker):
    connection.close()
    for n in range(5):
        tasks.keyed.enqueue(str(n))
    worker.drain()
    assert kept() == (3, 3 * 4)


def test_behind_a_pooler_nothing_is_prepared(worker):
    connection.close()
    prepared.rows("SELECT 1")
    connection.teei_plans.usable = False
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
