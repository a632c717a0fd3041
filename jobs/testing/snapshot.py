"""Every row in the database at one moment, and a way back to it. Made for the few rows of a test."""

from typing import Any

from django.core import mail
from psycopg import sql

from teei.jobs import db
from teei.jobs.testing import offline

TABLES = """
SELECT c.oid::regclass::text AS name,
    (SELECT string_agg(quote_ident(attname), ', ') FROM pg_attribute
        WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = '') AS columns,
    ARRAY(SELECT quote_ident(tgname) FROM pg_trigger
        WHERE tgrelid = c.oid AND NOT tgisinternal AND tgenabled = 'O') AS triggers
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind = 'r' AND n.nspname !~ '^(pg_|information_schema$)' AND has_table_privilege(c.oid, 'DELETE')
    AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
"""

SEQUENCES = """
SELECT coalesce(json_agg(s), '[]')::text AS state FROM (
    SELECT format('%%I.%%I', schemaname, sequencename) AS name, coalesce(last_value, start_value) AS value,
        last_value IS NOT NULL AS used
    FROM pg_sequences WHERE has_sequence_privilege(format('%%I.%%I', schemaname, sequencename), 'UPDATE')
) s
"""
REWIND = "SELECT setval(name, value, used) FROM json_to_recordset(%(state)s::json) s (name text, value int8, used bool)"


class Snapshot:
    """Also holds Django's test outbox, and the tasks that would have been published."""

    def __init__(self) -> None:
        self._tables = {table["name"]: table for table in db.rows(TABLES)}
        self._contents = self._read()
        self._sequences = db.rows(SEQUENCES)[0]["state"]
        self._mail, self._messages = list(getattr(mail, "outbox", [])), offline.published()

    def restore(self) -> None:
        with db.atomic():
            self._switch_triggers("DISABLE")
            stale: set[str] = set()
            # A delete may cascade into a table that had not changed.
            while more := {name for name, rows in self._read().items() if rows != self._contents[name]} - stale:
                _together([f"DELETE FROM ONLY {name}" for name in more])
                stale |= more
            _together([self._refill(name) for name in stale if self._contents[name]])
            _execute("SET CONSTRAINTS ALL IMMEDIATE")
            self._switch_triggers("ENABLE")
            db.rows(REWIND, state=self._sequences)
        getattr(mail, "outbox", [])[:] = self._mail
        offline.messages[:] = self._messages

    def _read(self) -> dict[str, str | None]:
        each = [
            f"SELECT {_quote(name)}, array_agg(t.* ORDER BY t.*::text)::text FROM ONLY {name} t"
            for name in self._tables
        ]
        return dict(_execute(" UNION ALL ".join(each)))

    def _refill(self, name: str) -> str:
        columns, rows = self._tables[name]["columns"], _quote(self._contents[name])
        return f"INSERT INTO {name} ({columns}) OVERRIDING SYSTEM VALUE SELECT {columns} FROM unnest({rows}::{name}[])"

    def _switch_triggers(self, how: str) -> None:
        """Putting a row back is not an event, and an audit trigger must not record one."""
        for name, table in self._tables.items():
            for trigger in table["triggers"] if not name.startswith("teei_") else ():
                _execute(f"ALTER TABLE {name} {how} TRIGGER {trigger}")


def _together(statements: list[str]) -> None:
    """As one statement, so that no foreign key is checked halfway."""
    if statements:
        _execute(f"WITH {', '.join(f's{n} AS ({statement})' for n, statement in enumerate(statements))} SELECT 1")


def _execute(statement: str) -> list[Any]:
    with db.connection().cursor() as cursor:
        cursor.execute(statement)
        return cursor.fetchall() if cursor.description else []


def _quote(text: str | None) -> str:
    return sql.quote(text, db.connection().connection)
