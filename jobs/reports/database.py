"""What keeps the database from serving jobs, although it answers. Only catalogs are read, so no lock holds this up."""

from datetime import datetime, timedelta
from typing import NamedTuple

from teei.jobs import db

#: A lock that is held for less is part of ordinary work, or of a quick migration.
LONG_LOCK = timedelta(seconds=2)
#: An owner's transaction, or a person's in the admin, may keep a row for a while.
LONG_WAIT = timedelta(seconds=10)

# Of the limits of the server, the database and the role, the one with the least room. Any role may read these columns.
SERVER = """
WITH sessions AS (SELECT datname, usename FROM pg_stat_activity WHERE datid IS NOT NULL AND usesysid IS NOT NULL)
SELECT pg_is_in_recovery() AS is_standby, current_setting('default_transaction_read_only')::bool AS is_read_only, *
FROM (
    SELECT (SELECT count(*) FROM sessions), current_setting('max_connections')::int
        - current_setting('superuser_reserved_connections')::int
        - coalesce(current_setting('reserved_connections', true)::int, 0)
    UNION ALL SELECT (SELECT count(*) FROM sessions WHERE datname = current_database()), datconnlimit
    FROM pg_database WHERE datname = current_database() AND datconnlimit > 0
    UNION ALL SELECT (SELECT count(*) FROM sessions WHERE usename = session_user), rolconnlimit
    FROM pg_roles WHERE rolname = session_user AND rolconnlimit > 0
) AS limits (connections, most_connections) ORDER BY most_connections - connections LIMIT 1
"""

# A lock that keeps writers out of a table, or a wait for a row that the owner needs. One that is only asked for holds
# up all who come after it, and the culprit is then whoever keeps it waiting. Another role's times may be hidden.
LOCK = r"""
WITH found AS MATERIALIZED (
    SELECT c.relname::text AS "table", l.locktype = 'tuple' AS is_row, l.pid,
        l.granted AND l.locktype <> 'tuple' AS holds,
        CASE WHEN l.granted AND l.locktype <> 'tuple' THEN a.xact_start ELSE a.query_start END AS began
    FROM pg_locks l JOIN pg_class c ON c.oid = l.relation LEFT JOIN pg_stat_activity a ON a.pid = l.pid
    WHERE l.database = (SELECT oid FROM pg_database WHERE datname = current_database())
        AND l.pid IS DISTINCT FROM pg_backend_pid() AND c.relkind = 'r'
        AND CASE l.locktype
            WHEN 'relation' THEN c.relname ~ '^(teei_jobs|teei_health|django_celery_beat)_'
                AND l.mode IN ('ShareLock', 'ShareRowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock')
            WHEN 'tuple' THEN c.relname ~ '^(teei_jobs_(lease|cursor)$|django_celery_beat_)' AND l.granted
        END
), oldest AS MATERIALIZED (
    SELECT *, CASE WHEN holds THEN pid ELSE (pg_blocking_pids(pid))[1] END AS holder FROM found
    WHERE coalesce(began < clock_timestamp() - CASE WHEN is_row THEN %(wait)s ELSE %(lock)s END, NOT is_row)
    ORDER BY holds DESC, is_row, began, "table" LIMIT 1
)
SELECT "table", is_row, holder AS pid, a.usename::text AS "user", a.application_name AS application,
    a.xact_start AS since, CASE WHEN NOT (holds OR is_row) THEN oldest.pid END AS wanted_by
FROM oldest LEFT JOIN pg_stat_activity a ON a.pid = holder
"""


class Lock(NamedTuple):
    table: str
    is_row: bool
    #: The holder's. A prepared transaction has none.
    pid: int | None
    user: str | None
    application: str | None
    #: When its transaction began.
    since: datetime | None
    #: The session, such as a migration's, that waits for the whole table, and behind which the others queue.
    wanted_by: int | None


class Condition(NamedTuple):
    is_standby: bool = False
    is_read_only: bool = False
    connections: int = 0
    most_connections: int = 100
    lock: Lock | None = None


def condition() -> Condition:
    (server,) = db.rows(SERVER)
    locks = db.rows(LOCK, lock=LONG_LOCK, wait=LONG_WAIT)
    return Condition(**server, lock=Lock(**locks[0]) if locks else None)
