"""Notices a connection that has gone silent without closing.

Keepalives miss a proxy that acknowledges packets and forwards none, and a deadline would break a statement that is only
slow, or waits for a lock. So the server is asked, over a new connection, whether it is working on the statement. With
no answer the wait goes on: a new connection would do no better, and the old one may yet come back.
"""

import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import Any, NoReturn

import psycopg

from teei.jobs import db
from teei.jobs.compat import waits

ASK_AFTER, ASK_AT_LEAST_EVERY = 3.0, 10.0
#: For an answer that was on its way as we asked.
GRACE = 1.0

# A pooler makes up the process id that it tells its client.
SERVER = "SELECT pg_backend_pid(), statement_timestamp()"

IS_AT_WORK = "coalesce(wait_event, '') NOT IN ('ClientRead', 'ClientWrite')"

# A session that we may not see into counts as at work.
WORKS = f"SELECT FROM pg_stat_activity WHERE pid = %(pid)s AND datname = current_database() AND {IS_AT_WORK}"

# It would keep its locks, and its place among the server's connections, until the server's own keepalives gave up.
# After a failover the id may be another's, so the session must also be as old as the connection.
END = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE pid = %(pid)s AND usename = session_user AND datname = current_database()
    AND backend_start < statement_timestamp() - %(age)s * interval '1 s' + interval '1 s'
"""

# Behind a pooler, any statement that began after ours was sent, and is still going, may be ours.
MAY_WORK = f"""
SELECT FROM pg_stat_activity WHERE usename = session_user AND datname = current_database() AND {IS_AT_WORK}
    AND pid <> pg_backend_pid() AND coalesce(query_start BETWEEN %(at)s - %(waited)s * interval '1 s' AND %(at)s, true)
"""

Connect = Callable[[], psycopg.Connection[Any]]


class Silent(psycopg.OperationalError):
    pass


def watch(raw: psycopg.Connection[Any], connect: Connect) -> None:
    """From now on a statement whose answer will never come raises, and closes the connection."""
    if not waits.is_watched(raw):
        waits.watch(raw, ASK_AFTER, partial(_ask, connect, time.monotonic()))


def _ask(connect: Connect, open_since: float, raw: psycopg.Connection[Any], waited: float) -> float:
    sent_at, is_lost = time.monotonic() - waited, False
    with suppress(psycopg.Error), closing(connect()) as other:
        other.autocommit = True
        waits.watch(other, ASK_AFTER, _give_up)
        is_lost = _is_lost(raw, other, open_since, sent_at)
    if is_lost:
        _give_up(raw, time.monotonic() - sent_at)
    return min(max(ASK_AFTER, waited / 2), ASK_AT_LEAST_EVERY)


def _is_lost(raw: psycopg.Connection[Any], other: psycopg.Connection[Any], open_since: float, sent_at: float) -> bool:
    ((pid, at),) = other.execute(SERVER).fetchall()
    now = time.monotonic()
    facts = {"pid": raw.info.backend_pid, "age": now - open_since, "at": at, "waited": now - sent_at + GRACE}
    is_direct = pid == other.info.backend_pid
    if is_direct and _finds(other, WORKS, facts):
        return False
    if waits.is_ready(raw, GRACE) or _finds(other, WORKS if is_direct else MAY_WORK, facts):
        return False
    if waits.is_ready(raw, GRACE / 4):
        return False
    if is_direct:
        with suppress(psycopg.Error):
            _finds(other, END, facts)
    return True


def _finds(other: psycopg.Connection[Any], sessions: str, facts: dict[str, Any]) -> bool:
    cursor = psycopg.ClientCursor(other).execute(db.AS_LOGIN + sessions, facts)
    cursor.nextset()
    return bool(cursor.rowcount)


def _give_up(raw: psycopg.Connection[Any], waited: float) -> NoReturn:
    raw.pgconn.finish()
    raise Silent(f"the connection went silent, and was closed after {waited:.0f} s without an answer")
