"""While a snapshot is held, PostgreSQL keeps every ended run's index entries. Nobody may wade through them often."""

import os
import random
import signal
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta

import pytest
from django.db import OperationalError, connection, transaction

from teei.jobs.db.bookmarks import Bookmarks
from teei.jobs.models import Ticket
from tests.club.tasks import keyed, note
from tests.support import driver
from tests.support.engine import SimulatedBeat, entry
from tests.support.held_snapshot import another_session, buffers, fire_every_cursor, held_snapshot, looks, pass_through
from tests.support.waiting import until

CHEAP = 150
RESET_AT = "SELECT stats_reset FROM pg_stat_bgwriter"

#: What each kind of bookmark stands for, worked out from the whole table.
FROM_SCRATCH = {
    "streams": "SELECT stream, min(due_at) FROM teei_jobs_ticket WHERE stream IS NOT NULL GROUP BY 1",
    "parked": "SELECT cursor_id::text, min(due_at) FROM teei_jobs_ticket WHERE parked GROUP BY 1",
    "queues": "SELECT queue, min(sent_at) FROM teei_jobs_ticket WHERE sent_at IS NOT NULL GROUP BY 1",
    "leases": """SELECT date_trunc('second', claimed_at)::text, min(lease_until) FROM teei_jobs_ticket
        WHERE claimed_at IS NOT NULL GROUP BY 1""",
    "late": "SELECT '', min(late_at) FROM teei_jobs_ticket",
    "unanswered": "SELECT '', min(answer_by) FROM teei_jobs_ticket WHERE sent_at IS NOT NULL",
    "cursors": "SELECT '', min(wake_at) FROM teei_jobs_cursor",
}
OPEN = """
INSERT INTO teei_jobs_ticket (run_id, job, cursor_id, origin, slot, queue, lane, "group", deployment, exclusive, due_at)
VALUES (gen_random_uuid(), 'job', %(number)s, 'enqueue', now(), %(number)s, '', 'default', '', false, %(at)s)
"""
CHANGES = [
    OPEN,
    OPEN,
    *(
        f"""{change} WHERE run_id = (
            SELECT run_id FROM teei_jobs_ticket WHERE {condition} ORDER BY md5(due_at::text || %(at)s::text)
            LIMIT 1 FOR UPDATE SKIP LOCKED
        )"""
        for change, condition in [
            ("UPDATE teei_jobs_ticket SET due_at = %(at)s", "true"),
            ("UPDATE teei_jobs_ticket SET queue = %(number)s", "true"),
            ("UPDATE teei_jobs_ticket SET urgent = NOT urgent", "true"),
            ("UPDATE teei_jobs_ticket SET late_at = %(at)s", "claimed_at IS NULL"),
            ("UPDATE teei_jobs_ticket SET answer_by = %(at)s", "claimed_at IS NULL"),
            ("UPDATE teei_jobs_ticket SET parked = NOT parked", "claimed_at IS NULL AND sent_at IS NULL"),
            ("UPDATE teei_jobs_ticket SET sent_at = %(at)s", "stream IS NOT NULL"),
            ("UPDATE teei_jobs_ticket SET sent_at = NULL", "sent_at IS NOT NULL"),
            (
                "UPDATE teei_jobs_ticket SET sent_at = NULL, late_at = NULL, claimed_at = %(at)s, lease_until = now()",
                "sent_at IS NOT NULL",
            ),
            ("UPDATE teei_jobs_ticket SET lease_until = %(at)s", "claimed_at IS NOT NULL"),
            ("UPDATE teei_jobs_ticket SET claimed_at = NULL, lease_until = NULL", "claimed_at IS NOT NULL"),
            ("DELETE FROM teei_jobs_ticket", "true"),
        ]
    ),
    """UPDATE teei_jobs_cursor SET wake_at = %(at)s
    WHERE id = (SELECT id FROM teei_jobs_cursor ORDER BY wake_at LIMIT 1 FOR UPDATE SKIP LOCKED)""",
]


@pytest.mark.parametrize(("guarded", "analysed"), [(True, False), (True, True), (False, False)])
def test_looking_for_work_stays_cheap_while_a_snapshot_is_held(worker, remove_guard, tune, guarded, analysed):
    """Once analysed, the table has hardly a row, and any index that fits looks as good as another."""
    runs = 30_000 if guarded else 6_000
    tune("bookmarks start afresh every", 3600)
    if not guarded:
        remove_guard("bookmarks")
    beat = SimulatedBeat({f"daily {number}": entry(86_400) for number in range(100)}).tick()
    driver.start(keyed.enqueue("a long run").id, keyed, lease=3600)
    driver.sql("UPDATE teei_jobs_ticket SET claimed_at = claimed_at - interval '1 min'")
    rounds = looks(beat)

    with held_snapshot(), another_session() as upkeep:
        keep_autovacuum_out = "LOCK teei_jobs_ticket, teei_jobs_cursor IN SHARE UPDATE EXCLUSIVE MODE"
        upkeep.execute(keep_autovacuum_out)
        for look in rounds.values():
            look()
        pass_through(note, runs)
        fire_every_cursor(runs // 300)
        driver.store(note, 1)  # Sending it has the statements planned anew, which reads a page of each index.
        if analysed:
            upkeep.execute(f"ANALYZE teei_jobs_ticket, teei_jobs_cursor; COMMIT; BEGIN; {keep_autovacuum_out}")
        for look in rounds.values():
            look()
        driver.store(note, 1)
        worker.register(reached={"celery": driver.now().timestamp() + 2})
        costs = {name: buffers(look) for name, look in rounds.items()}

    assert [ticket.sends for ticket in Ticket.objects.filter(job=note.name)] == [1, 1]
    assert {name: cost < CHEAP for name, cost in costs.items()} == dict.fromkeys(costs, guarded), costs
    driver.sql("VACUUM teei_jobs_ticket, teei_jobs_cursor")


def from_scratch(kind):
    with connection.cursor() as cursor:
        cursor.execute(FROM_SCRATCH[kind])
        return {name: at for name, at in cursor.fetchall() if at}


@pytest.mark.parametrize("guard", [None, "remembering open transactions"])
def test_bookmarks_miss_no_write_however_late_or_backdated(transactional_db, remove_guard, guard):
    if guard:
        remove_guard(guard)
    SimulatedBeat({f"daily {number}": entry(86_400) for number in range(3)}).tick()
    dice, start, bookmarks = random.Random(1), datetime(2026, 1, 1, tzinfo=UTC), Bookmarks(*FROM_SCRATCH)
    wrong, seen = set(), set()
    with ExitStack() as stack:
        sessions = [stack.enter_context(another_session()) for _ in range(3)]
        for _ in range(150):
            session = dice.choice(sessions)
            for change in dice.choices(CHANGES, k=3):
                at = start + timedelta(seconds=dice.uniform(-5, 5))
                session.execute(change, {"at": at, "number": str(dice.randrange(3))})
            dice.choice([session.commit, session.commit, session.rollback, lambda: None, lambda: None])()
            bookmarks.look()
            wrong.update(kind for kind in FROM_SCRATCH if bookmarks.earliest(kind) != from_scratch(kind))
            seen.update(kind for kind in FROM_SCRATCH if bookmarks.earliest(kind))

    assert (seen, bool(wrong)) == (set(FROM_SCRATCH), bool(guard)), wrong


def test_a_bookmark_sees_what_its_own_transaction_writes_later(transactional_db):
    bookmarks = Bookmarks("streams")
    with transaction.atomic(), another_session() as other:
        driver.store(note, 1)
        other.execute("SELECT pg_current_xact_id()")
        other.commit()
        bookmarks.look()
        driver.store(keyed, 1)
        bookmarks.look()

    assert len(bookmarks.earliest("streams")) == 2


@pytest.mark.parametrize("guarded", [True, False])
def test_no_bookmark_outlives_a_crash_after_which_ids_are_given_out_again(transactional_db, remove_guard, guarded):
    remove_guard(*([] if guarded else ["noticing a crash"]))
    bookmarks = Bookmarks("streams")
    bookmarks.look()
    bookmarks._bookmarks["streams"]["next"] = str(2**40)  # As if it had seen transactions that never reached the log.

    def is_back():
        driver.disconnect()
        with suppress(OperationalError):
            return driver.sql(RESET_AT) != before

    before = driver.sql(RESET_AT)
    os.kill(connection.connection.info.backend_pid, signal.SIGKILL)
    until(is_back)
    driver.store(note, 1)
    bookmarks.look()

    assert bool(bookmarks.earliest("streams")) == guarded


def test_more_new_rows_than_are_worth_reading_hide_none(transactional_db):
    bookmarks = Bookmarks("streams")
    bookmarks.look()
    driver.store(note, 1)
    driver.multiply(note, 2_500)
    driver.store(keyed, 1)
    bookmarks.look()

    assert len(bookmarks.earliest("streams")) == 2


@pytest.mark.parametrize(
    ("due_at", "sends"), [("-infinity", 1), ("0044-03-15 BC", 1), ("12026-01-01", 0), ("infinity", 0)]
)
def test_a_time_that_python_cannot_hold_stops_no_sending(worker, due_at, sends):
    driver.store(note, 1)
    driver.sql("UPDATE teei_jobs_ticket SET due_at = %(due_at)s", due_at=due_at)
    driver.store(keyed, 1)
    looks(SimulatedBeat())["sending"]()

    assert dict(Ticket.objects.values_list("job", "sends")) == {note.name: sends, keyed.name: 1}
