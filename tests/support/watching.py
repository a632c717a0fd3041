"""A lookout, and the workers that it watches, each doing only what the test tells it to."""

import time
from datetime import timedelta
from unittest import mock

import psycopg
from django.db import connection

from teei.jobs.ledger import nodes
from teei.jobs.lookout.challenges import Challenges
from teei.jobs.models import Node
from tests.support import driver
from tests.support.waiting import until

PAUSE = 0.1


class Watched:
    """A node with a session of its own."""

    def __init__(self, name, kind=Node.Kind.WORKER, url=None):
        self._presence, self._url = nodes.Presence(kind, name), url
        self.id = self._presence.id
        self.connect()
        self.report()

    def connect(self):
        ours = connection.get_connection_params()
        same = {name: ours[name] for name in ("host", "port", "dbname", "user", "password")}
        self._session = psycopg.connect(self._url or "", autocommit=True, **({} if self._url else same))
        told = self._session.info.backend_pid
        self.has_session = bool(self._session.execute(nodes.SHOW_LIFE, {"node": self.id, "told": told}).fetchall())

    def disconnect(self):
        if not self._session.closed:
            backend = self._session.info.backend_pid
            self._session.close()
            until(lambda: not driver.sql("SELECT 1 FROM pg_locks WHERE pid = %(pid)s", pid=backend) or self._url)

    def report(self):
        self._presence._due = 0
        self._presence.report(has_session=self.has_session)

    def start(self, task, **options):
        with mock.patch.object(nodes, "this_worker", self.id):
            return driver.start(task.enqueue("a").id, task, **options)

    @property
    def is_dead(self):
        return Node.objects.get(pk=self.id).died_at is not None


class Watcher(Watched):
    def __init__(self, name="watcher", kind=Node.Kind.BEAT):
        super().__init__(name, kind)
        self._challenges = Challenges(self.id)
        self.look()

    def look(self):
        self.report()
        return self._challenges.look(PAUSE)

    def look_until(self, condition):
        until(lambda: self.look() is not None and condition())

    def look_for(self, seconds):
        """Longer than a challenge, to show that none succeeds."""
        end = time.monotonic() + seconds
        self.look_until(lambda: time.monotonic() > end)

    def lose_the_database(self):
        self._challenges.interrupt()

    def have_been_blind(self, seconds):
        self._challenges._looked_at -= timedelta(seconds=seconds)

    def have_watched(self, seconds):
        self._challenges._watching_since -= timedelta(seconds=seconds)

    @property
    def is_challenging(self):
        return bool(self._challenges._open)
