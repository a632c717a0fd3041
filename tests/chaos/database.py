"""The trial's PostgreSQL, its synchronous standby, and what can befall a server that keeps running."""

import os
import shutil
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from itertools import count

import psycopg
from django.db import Error, InterfaceError, OperationalError, connections

from teei.stack import programs
from teei.stack.errors import StackError
from teei.stack.servers import Postgres, server_account
from tests.support.links import Link
from tests.support.waiting import until

#: Every client's role. It is no superuser, for whom the last connections are kept.
ROLE = "club"
PATIENCE = 180
OPTIONS = (
    "fsync=off",  # Killing the server loses nothing without it.
    "track_commit_timestamp=on",  # The audit needs to know when each effect committed.
    # So that the standby catches up at once after a restart of the primary, whose commits wait for it.
    "wal_keep_size=512MB",
    "wal_retrieve_retry_interval=100ms",
)


def is_outage(error):
    """The trial's own opinion, which does not lean on the engine's."""
    read_only = isinstance(error.__cause__, psycopg.errors.ReadOnlySqlTransaction)
    return read_only or isinstance(error, OperationalError | InterfaceError)


def despite_outages(action):
    def succeeds():
        try:
            action()
        except Error as error:
            if not is_outage(error):
                raise
            time.sleep(0.5)
            return False
        finally:
            connections.close_all()
        return True

    until(succeeds, PATIENCE, "the database")


class Standby(Postgres):
    def __init__(self, directory, primary):
        super().__init__(directory, options=OPTIONS)
        self.password, self._source = primary.password, primary.url

    def _create_data(self):
        self._home.mkdir(mode=0o700)
        flags = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"]
        source = self._source.replace(f":{self.password}@", "@")
        copied = subprocess.run(
            [programs.postgres_folder() / "pg_basebackup", "-d", source, "-D", self._home / "data", *flags],
            env={**os.environ, "PGPASSWORD": self.password},
            capture_output=True,
            text=True,
            start_new_session=True,  # Out of reach of Ctrl-C.
        )
        if copied.returncode:
            raise StackError(f"pg_basebackup failed: {copied.stderr}")
        if account := server_account():
            for path in (self._home, *self._home.rglob("*")):
                os.chown(path, account.pw_uid, account.pw_gid)


class Database(ExitStack):
    """Clients reach the primary through links, which follow a failover as a floating address does."""

    def __init__(self, folder):
        super().__init__()
        self._folder, self._numbers = folder, count(1)
        self.primary, self._standby = Postgres(folder, options=OPTIONS), None
        self._links = []
        self._own_link = self.link()
        self.port, self.password = self._own_link.port, self.primary.password
        self.url = self._own_link.route(self._direct_url)

    def __enter__(self):
        self.enter_context(self.primary)
        self._administer(f"CREATE ROLE {ROLE} LOGIN PASSWORD '{self.password}'")
        self._administer(f"ALTER DATABASE postgres OWNER TO {ROLE}")
        return self

    @property
    def _direct_url(self):
        return self.primary.url.replace("//teei:", f"//{ROLE}:")

    def link(self):
        self._links.append(self.enter_context(Link(self.primary.port)))
        return self._links[-1]

    def _administer(self, statement, *params):
        writing = {"autocommit": True, "options": "-c default_transaction_read_only=off"}
        with psycopg.connect(self.primary.url, connect_timeout=30, **writing) as session:
            cursor = session.execute(statement, params or None)
            return cursor.fetchall() if cursor.description else None

    def _configure(self, change):
        self._administer(f"ALTER SYSTEM {change}")
        self._administer("SELECT pg_reload_conf()")

    def build_standby(self):
        self._standby = self.enter_context(Standby(self._folder / f"standby-{next(self._numbers)}", self.primary))
        streaming = "SELECT sync_state FROM pg_stat_replication WHERE state = 'streaming'"
        until(lambda: self._administer(streaming), PATIENCE, "the standby to catch up")
        self._configure("SET synchronous_standby_names = '*'")
        until(lambda: self._administer(streaming) == [("sync",)], PATIENCE, "the standby to be synchronous")

    def fail_over(self, lasts):
        """For half of the time there is no server, and for the rest clients find one that is still a standby."""
        dead = self.primary
        dead.kill()
        time.sleep(lasts / 2)
        self.primary, self._standby = self._standby, None
        for link in self._links:
            link.target = self.primary.port
        time.sleep(lasts / 2)
        assert self._administer("SELECT pg_promote(true, %s)", PATIENCE) == [(True,)]
        shutil.rmtree(dead.directory / "postgresql")

    @contextmanager
    def read_only(self):
        """Open sessions too, from their next transaction."""
        self._configure("SET default_transaction_read_only = on")
        try:
            yield
        finally:
            self._configure("RESET default_transaction_read_only")

    def use_up_connections(self, lasts):
        """Another application takes every free connection, and for that long each one that is given back."""
        with ExitStack() as taken:
            end = None
            while not end or time.monotonic() < end:
                try:
                    taken.callback(psycopg.connect(self._direct_url, application_name="neighbour").close)
                except psycopg.OperationalError as refusal:
                    if "connection slots" not in str(refusal) and "too many clients" not in str(refusal):
                        raise
                    end = end or time.monotonic() + lasts
                    time.sleep(0.1)

    def hold_snapshot(self, wait):
        """As pg_dump does, so that no row that dies meanwhile can be cleared away. It ends with its server."""

        def connect():
            with suppress(psycopg.OperationalError):
                return psycopg.connect(self.primary.url, connect_timeout=2, autocommit=True)

        session = until(connect, PATIENCE, "the database")
        with suppress(psycopg.OperationalError):
            session.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT FROM pg_class LIMIT 1")
            wait()
        session.close()

    def end_sessions(self, link):
        """Those that come through a link. Where a pooler or an outage hides them, the link is cut instead."""
        ending = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE client_port = ANY(%s)"
        with suppress(psycopg.OperationalError):
            if link in self._links and self._administer(ending, link.client_ports()):
                return
        link.cut()
