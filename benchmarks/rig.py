"""The servers that every contender shares, and the races run on them."""

import os
import pickle
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import django
import redis
from django.core.management import call_command
from django.db import connection

from benchmarks.report import Table
from teei.stack import trees
from teei.stack.servers import Postgres, Redis

# Commits are durable, as they are by default. Only the memory and the connections are raised.
POSTGRES = ("shared_buffers=1GB", "max_wal_size=8GB", "max_connections=200")


class Rig(ExitStack):
    def __init__(self, scale):
        super().__init__()
        self.scale = scale
        self.keeps_history = False

    def __enter__(self):
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="teei-bench-")))
        self.postgres = self.enter_context(Postgres(self.folder, options=POSTGRES))
        self.redis_server = self.enter_context(Redis(self.folder, persist=False))
        self.redis = redis.Redis.from_url(self.redis_server.url)
        settings = {"CELERY_IMPORTS": ["benchmarks.work"]}
        (self.folder / "settings").write_bytes(pickle.dumps(settings))
        os.environ.update(
            DJANGO_SETTINGS_MODULE="tests.club.settings",
            CLUB_SETTINGS=str(self.folder / "settings"),
            DATABASE_URL=self.postgres.url,
            REDIS_URL=self.redis_server.url,
        )
        django.setup()
        import tests.club.celery  # noqa: F401
        from tests.support.cluster import Cluster

        call_command("migrate", verbosity=0)
        self.cluster = Cluster(self.folder, self.postgres.url, self.redis_server.url)
        self.cluster.settings = settings
        self.callback(self.stop_everyone)
        return self

    def size(self, full):
        return max(2, round(full * self.scale))

    def sql(self, statement, *params):
        with connection.cursor() as cursor:
            cursor.execute(statement, params or None)
            return cursor.fetchall() if cursor.description else None

    def value(self, statement, *params):
        return self.sql(statement, *params)[0][0]

    def wait(self, condition, every=0.5, timeout=900):
        """Polls slowly, so as to take little from the contender."""
        deadline = time.monotonic() + timeout
        while not (found := condition()):
            for member in self.cluster.members:
                assert not member.exit_code, member.output
            assert time.monotonic() < deadline, "The work was not done."
            time.sleep(every)
        return found

    def at_rest(self, *members):
        """Wait until they have started: then they use next to no CPU, whoever made them."""
        readings = [float("-inf")]

        def have_settled():
            readings.append(sum(map(cpu_seconds, members)))
            return readings[-1] - readings[-2] < 0.08

        self.wait(have_settled, every=1)
        return members

    def beat(self, *flags, **settings):
        return self.cluster.beat("-l", "warning", *flags, wait=False, **settings)

    def stock_beat(self):
        return self.beat("-S", "django_celery_beat.schedulers:DatabaseScheduler")

    def worker(self, concurrency=2, **settings):
        return self.cluster.worker("-l", "warning", concurrency=concurrency, wait=False, **settings)

    def peer(self, name, *arguments):
        return self.cluster.start(name, [f"benchmarks.peers.{name}_app", *map(str, arguments)], {})

    def prepare_peer(self, name, *arguments):
        filling = self.peer(name, *arguments)
        self.wait(lambda: filling.exit_code == 0)

    def stop_everyone(self):
        while self.cluster.members:
            self.cluster.members.pop().kill()

    def reset(self):
        self.stop_everyone()
        history = ("teei_jobs_run", "teei_jobs_attempt", "teei_jobs_key") if self.keeps_history else ()
        ours = ("teei_jobs_", "django_celery_beat_", "club_")
        tables = [t for t in connection.introspection.table_names() if t.startswith(ours) and t not in history]
        self.sql(f"TRUNCATE {', '.join(tables)} CASCADE")
        self.sql("CHECKPOINT")
        self.redis.flushall()


def cpu_seconds(process):
    """Of a process, the children it has now, and those that have ended."""
    return sum(sum(member.cpu_times()[:4]) for member in trees.family(process.pid))


def megabytes(process):
    return sum(member.memory_info().rss for member in trees.family(process.pid)) / 1e6


@dataclass
class Race:
    title: str
    #: {name: function(rig)}. Each checks that its work was done, and returns {unit: figure}. The first is ours.
    contenders: dict
    most_rounds: int = sys.maxsize

    def run(self, rig, rounds, only):
        figures = defaultdict(lambda: defaultdict(list))
        for number in range(min(rounds, self.most_rounds)):
            for name, contender in self.contenders.items():
                if only in name:
                    rig.reset()
                    measured = contender(rig)
                    print(f"  round {number + 1}, {name}: {measured}", file=sys.stderr, flush=True)
                    for unit, figure in measured.items():
                        figures[unit][name].append(figure)
        rig.stop_everyone()
        return [Table(self.title, unit, by_name) for unit, by_name in figures.items()]
