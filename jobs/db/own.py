"""Connections that only we use. They wait behind no job, and none of the project's defaults can fail them.

We add nothing to the session, which a pooler would leak, nor to its startup packet, which a pooler would refuse.
"""

import configparser
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any

import psycopg
from django.db import connections
from django.db.backends.signals import connection_created
from django.dispatch import receiver

from teei.jobs import conf, db
from teei.jobs.db import read_committed, silence

#: libpq's own. With these the kernel gives up on a host that has gone after about 10 s.
TIMEOUTS = {
    "connect_timeout": 5,
    "keepalives": 1,
    "keepalives_idle": 4,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 10_000,
}

MARK = "TEEI_OWN"

#: Set while a worker's connection, which is the project's, serves the ledger or a job. It is then watched as ours are.
at_work = ContextVar("teei_at_work", default=False)


def take() -> None:
    """From now on this thread's connection is ours, also after `db.disconnect()`. Call outside any transaction."""
    connection = db.connection()
    if not (db.unfit() or connection.settings_dict.get(MARK)):
        connection.close()
        connection.settings_dict = _made_ours(connection.settings_dict)


@contextmanager
def another() -> Iterator[psycopg.Connection[Any]]:
    """A new connection of ours, in autocommit. Its errors leave the block as Django's, like any other query's."""
    # Through the project's backend, which may fetch a password for each connection.
    connection = connections.create_connection(conf.database())
    connection.settings_dict = _made_ours(db.connection().settings_dict)
    with closing(connection), connection.wrap_database_errors:
        connection.ensure_connection()
        yield connection.connection


def with_timeouts(settings: dict[str, Any], **options: Any) -> dict[str, Any]:
    """A copy of an entry of DATABASES."""
    return {**settings, "OPTIONS": {**timeouts(settings["OPTIONS"]), **settings["OPTIONS"], **options}}


def timeouts(options: dict[str, Any]) -> dict[str, Any]:
    """Those of TIMEOUTS that the project has not chosen: in OPTIONS, in the environment, or in a service file."""
    chosen = {*options, *_in_service(options.get("service") or os.environ.get("PGSERVICE"))}
    if os.environ.get("PGCONNECT_TIMEOUT"):
        chosen.add("connect_timeout")
    return {name: value for name, value in TIMEOUTS.items() if name not in chosen}


def _in_service(name: str | None) -> list[str]:
    if name:
        services = configparser.ConfigParser(strict=False, interpolation=None)
        with suppress(configparser.Error, UnicodeError):  # libpq will say what is wrong with it.
            services.read(os.environ.get("PGSERVICEFILE") or Path("~/.pg_service.conf").expanduser())
            return services.options(name)
    return []


def _made_ours(settings: dict[str, Any]) -> dict[str, Any]:
    level = psycopg.IsolationLevel.READ_COMMITTED
    ours = with_timeouts(settings, pool=False, server_side_binding=False, isolation_level=level)
    return {**ours, "AUTOCOMMIT": True, MARK: True}


def _bare(settings: dict[str, Any]) -> psycopg.Connection[Any]:
    """Nothing is sent on it yet, since it too may go silent before it is watched."""
    connection = connections.create_connection(conf.database())
    connection.settings_dict = _made_ours(settings)
    return connection.get_new_connection(connection.get_connection_params())


@receiver(connection_created)
def _prepare(connection: Any, **_: Any) -> None:
    raw, is_ours = connection.connection, connection.settings_dict.get(MARK)
    if is_ours or (at_work.get() and connection.alias == conf.database() and isinstance(raw, psycopg.Connection)):
        silence.watch(raw, partial(_bare, connection.settings_dict))
    if is_ours and read_committed.is_needed(raw):
        raw.cursor_factory = read_committed.Cursor
