"""Which tenant this thread is in, and how our tables are found from there.

No library is named here. A project has tenants if it sets JOBS_KEY_SCOPE, or if its backend moves the search path.
"""

import re
from collections.abc import Callable
from contextlib import closing
from contextvars import Context
from typing import Any, NamedTuple
from uuid import UUID

from django.db.backends.signals import connection_created
from django.dispatch import receiver

from teei.jobs import conf, db
from teei.jobs.compat.surroundings import moves_search_path

LOCATE = "SELECT relnamespace::regnamespace::text, current_schema() FROM pg_class WHERE oid = to_regclass(%s)"

IS_QUERY = re.compile(r"\s*(SELECT|WITH|INSERT|UPDATE|DELETE)\b")
# A table or a function of ours, unless it is quoted text, has its schema already, or must go without one.
NAME = re.compile(
    r"""(?<![.\w"])(?<!\bOF\ )(?<!\bAS\ )(?P<ours>"teei_jobs_\w+"|teei_jobs_\w+\b)(?!\.) | '[^']*' | "[^"]*" | --.*""",
    re.VERBOSE,
)


class Home(NamedTuple):
    """What a new connection sees, before any tenant is chosen."""

    #: The schema of our tables, as it is written in SQL.
    ours: str
    current_schema: str


_homes: dict[str, Home] = {}


def exist() -> bool:
    return bool(conf.key_scope()) or moves_search_path(db.connection())


def scope() -> str:
    """What JOBS_KEY_SCOPE calls this thread's tenant. Empty for none."""
    name = ask() if (ask := conf.key_scope()) else None
    if name is None:
        return ""
    if isinstance(name, bool) or not isinstance(name, str | int | UUID):
        raise TypeError(
            f"The function in JOBS_KEY_SCOPE returned a {type(name).__name__}. It must name the tenant with a string, "
            "an integer or a UUID that never changes, or return None outside any tenant."
        )
    return str(name)


def current() -> str:
    """A name for this thread's tenant, as far as we can tell. Empty for none."""
    if (name := scope()) or not moves_search_path(db.connection()):
        return name
    schema, home = db.rows("SELECT current_schema()")[0]["current_schema"], _home()
    return schema if schema and home and schema != home.current_schema else ""


def table_as_seen_here(table: str) -> str:
    """With its schema, unless it is a shared one, beside ours."""
    with db.connection().cursor() as cursor:
        cursor.execute(LOCATE, [db.connection().ops.quote_name(table)])
        found, home = cursor.fetchone(), _home()
    return f"{found[0]}.{table}" if found and home and found[0] != home.ours else table


def qualified(sql: str, schema: str) -> str:
    return NAME.sub(lambda match: f"{schema}.{match[0]}" if match["ours"] else match[0], sql)


@receiver(connection_created)
def _watch(connection: Any, **_: Any) -> None:
    """With a wrapper in place `db.call` takes a cursor too, as it must: only then does the backend set the path."""
    wrappers = connection.execute_wrappers
    if connection.alias == conf.database() and moves_search_path(connection) and _name_our_schema not in wrappers:
        wrappers.insert(0, _name_our_schema)  # Whoever is inside `execute_wrapper()` now will pop the last.


def _name_our_schema(execute: Callable[..., Any], sql: Any, params: Any, many: bool, context: Any) -> Any:
    """A tenant's path may lack our schema, or have tables of the same names before it. Migrations are left alone."""
    if isinstance(sql, str) and "teei_jobs_" in sql and IS_QUERY.match(sql) and (home := _home()):
        sql = qualified(sql, home.ours if params is None else home.ours.replace("%", "%%"))
    return execute(sql, params, many, context)


def _home() -> Home | None:
    """None until the first migration has been committed."""
    database = db.connection().settings_dict["NAME"]
    # In an empty context, since a backend may read its tenant from a context variable.
    if database not in _homes and (found := Context().run(_look_from_outside, db.connection())):
        _homes[database] = Home(*found)
    return _homes.get(database)


def _look_from_outside(connection: Any) -> Any:
    new = connection.copy()
    new.settings_dict["OPTIONS"].pop("pool", None)  # Its sessions are not new, and their holders may all be here.
    with closing(new), new.cursor() as cursor:
        cursor.execute(LOCATE, ["teei_jobs_ticket"])
        return cursor.fetchone()
