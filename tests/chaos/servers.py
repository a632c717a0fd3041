"""The suite's own PostgreSQL, broker and, if asked for, PgBouncer."""

import os
import pickle
from contextlib import ExitStack
from urllib.parse import urlsplit

import django
import psycopg

from teei.stack import programs
from teei.stack.errors import StackError
from teei.stack.files import write_private
from teei.stack.ports import LOOPBACK
from teei.stack.servers import Server, server_account
from tests.chaos.brokers import BROKERS
from tests.chaos.database import Database
from tests.support.links import Link


class PgBouncer(Server):
    def __init__(self, folder, database):
        super().__init__("PgBouncer", folder, None)
        self._database = database

    @property
    def url(self):
        return self._database.url.replace(f":{self._database.port}/", f":{self.port}/")

    def _launch(self):
        if not (program := next(programs.candidates("pgbouncer"), None)):
            raise StackError("pgbouncer was not found. Install it (`apt install pgbouncer`).")
        settings = {
            "listen_addr": LOOPBACK,
            "listen_port": self.port,
            "unix_socket_dir": "",
            "auth_type": "scram-sha-256",
            "auth_file": "users.txt",
            "pool_mode": "transaction",
            "server_login_retry": 1,  # By default it adds 15 s of its own to every restart of the database.
            "log_connections": 0,
            "log_disconnections": 0,
        }
        lines = [
            *("[databases]", f"postgres = host={LOOPBACK} port={self._database.port}"),
            *("[pgbouncer]", *(f"{name} = {value}" for name, value in settings.items())),
        ]
        self._home.mkdir(mode=0o700, exist_ok=True)
        write_private(self._home / "pgbouncer.ini", "\n".join(lines) + "\n")
        write_private(self._home / "users.txt", f'"{urlsplit(self.url).username}" "{self._database.password}"\n')
        user = []
        if account := server_account():
            user = ["--user", account.pw_name]
            for path in (self._home, *self._home.iterdir()):
                os.chown(path, account.pw_uid, account.pw_gid)
        self._spawn(program, *user, "pgbouncer.ini", cwd=self._home)

    def _answers(self):
        try:
            psycopg.connect(self.url, connect_timeout=2).close()
        except psycopg.OperationalError:
            return False
        return True


class Servers(ExitStack):
    def __init__(self, folder, pooled, broker):
        super().__init__()
        self._folder = folder
        self.database = Database(folder)
        make_broker, self.settings = BROKERS[broker]
        self.broker = make_broker(folder)
        self.pooler = PgBouncer(folder, self.database) if pooled else None
        self.database_url = (self.pooler or self.database).url

    def __enter__(self):
        with ExitStack() as started:
            for server in filter(None, (self.database, self.broker, self.pooler)):
                started.enter_context(server)
            self.push(started.pop_all())
        return self

    def link_to_database(self):
        return self.enter_context(Link(self.pooler.port)) if self.pooler else self.database.link()

    def link_to_broker(self):
        return self.enter_context(Link(self.broker.port))

    def set_up_django(self):
        """Make this process one of the club's, so that it can enqueue as a web process would."""
        overrides = self._folder / "settings.pickle"
        quiet = {"version": 1, "loggers": {"jobs": {"level": "ERROR"}}}
        overrides.write_bytes(pickle.dumps({**self.settings, "LOGGING": quiet}))
        os.environ.update(
            DJANGO_SETTINGS_MODULE="tests.club.settings",
            CLUB_SETTINGS=str(overrides),
            DATABASE_URL=self.database_url,
            REDIS_URL=self.broker.url,
            CELERY_BROKER_URL=self.broker.url,
        )
        from tests.club.celery import app

        app.set_default()  # For the other threads.
        django.setup()
