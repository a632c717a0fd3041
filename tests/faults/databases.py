"""States of the database in which it still answers."""

from contextlib import ExitStack, contextmanager
from unittest import mock
from uuid import uuid4

import psycopg
from django.db import connection

from tests.support import driver
from tests.support.waiting import until


@contextmanager
def configured(postgres, setting, value):
    """For the whole server, and for the sessions that are open too."""
    with psycopg.connect(postgres.url, autocommit=True, options="-c default_transaction_read_only=off") as admin:

        def change(statement):
            before = driver.sql(f"SHOW {setting}")
            admin.execute(statement)
            admin.execute("SELECT pg_reload_conf()")
            until(lambda: driver.sql(f"SHOW {setting}") != before)

        change(f"ALTER SYSTEM SET {setting} = '{value}'")
        try:
            yield
        finally:
            change(f"ALTER SYSTEM RESET {setting}")


def read_only(postgres):
    return configured(postgres, "default_transaction_read_only", "on")


@contextmanager
def crowded(postgres, leaving=0):
    """Takes the server's connections. Yields a function that gives one back."""
    with ExitStack() as stack:
        taken = []
        try:
            while True:
                taken.append(stack.enter_context(psycopg.connect(postgres.url, autocommit=True)))
        except psycopg.OperationalError:
            pass
        for _ in range(leaving):
            taken.pop().close()
        yield lambda: taken.pop().close()


@contextmanager
def roles(limit=-1):
    """Settings for a login role that is no superuser, and that gets its rights from the role which it assumes."""
    login, owner = (f"{kind}_{uuid4().hex}" for kind in ("login", "owner"))
    driver.sql(
        f"CREATE ROLE {owner}; GRANT ALL ON ALL TABLES IN SCHEMA public TO {owner};"
        f"CREATE ROLE {login} LOGIN NOINHERIT PASSWORD 'secret' CONNECTION LIMIT {limit} IN ROLE {owner}"
    )
    try:
        yield {"USER": login, "PASSWORD": "secret", "OPTIONS": {"assume_role": owner}}
    finally:
        driver.sql(f"DROP OWNED BY {owner}; DROP ROLE {login}, {owner}")


@contextmanager
def logged_in(login):
    """Every new connection of this process uses these settings."""
    driver.disconnect()
    with mock.patch.dict(connection.settings_dict, login):
        try:
            yield
        finally:
            driver.disconnect()


def databases(**changes):
    """DATABASES for a beat or a worker: the test's own, with changes."""
    names = ("ENGINE", "NAME", "USER", "PASSWORD", "HOST", "PORT")
    return {"default": {**{name: connection.settings_dict[name] for name in names}, **changes}}
