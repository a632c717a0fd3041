"""Lone faults. Each method stages one, and returns the seconds from it to a stored timestamp, by (from, to)."""

import os
import random
import signal
import time
from uuid import uuid4

from django.core.management import call_command

from teei.jobs import db
from teei.jobs.models import Attempt, Lease, Ticket
from teei.stack import trees
from tests.chaos import workload
from tests.chaos.database import PATIENCE
from tests.chaos.harms import now
from tests.chaos.hosts import Host
from tests.chaos.stage import await_start
from tests.club.models import Note
from tests.support.waiting import until


def at_any_moment():
    """Between two renewals of a lease, so that the samples cover the best moment and the worst."""
    time.sleep(random.uniform(0.5, 3))


def seconds_to_start(handle, since):
    """Of the attempt that finished the run."""
    attempt = until(Attempt.objects.filter(run_id=handle.id, outcome="succeeded").first, PATIENCE, "the run to end")
    return (attempt.started_at - since).total_seconds()


class Scenes:
    def __init__(self, servers, folder):
        self._servers, self._host = servers, Host(servers, folder, {})

    def __enter__(self):
        try:
            call_command("migrate", verbosity=0)
            self._beat, self._worker = self._new_beat(), self._new_worker()
        except BaseException:
            self._host.close()
            raise
        return self

    def __exit__(self, *exception):
        self._host.close()

    def _new_beat(self):
        await_start(beat := self._host.beat(wait=False))
        return beat

    def _new_worker(self):
        await_start(worker := self._host.worker(concurrency=1))
        return worker

    def _hit_worker(self, title, strike, prefetched=True):
        """The only worker gets a run that hangs and one that waits behind it. Then an idle one joins."""
        name = uuid4().hex
        running = workload.stuck.enqueue(name)
        child = until(Note.objects.filter(text=name).first, PATIENCE, "the run to start").pid
        waiting = workload.roll_call.enqueue()
        until(Ticket.objects.filter(pk=waiting.id, sent_at__isnull=False).exists, PATIENCE, "the second run to be sent")
        doomed, self._worker = self._worker, self._new_worker()
        at_any_moment()
        assert not waiting.outcome, "The second run was not prefetched."
        struck = now()
        strike(doomed, child)
        rows = {
            (title, "The next attempt of its run"): seconds_to_start(running, struck),
            (title, "The start of a run that it had prefetched"): seconds_to_start(waiting, struck),
        }
        doomed.kill()
        return dict(list(rows.items())[: 1 + prefetched])

    def worker_killed(self):
        return self._hit_worker("Worker killed", lambda worker, _: worker.kill())

    def parent_killed(self):
        return self._hit_worker("Its parent alone killed", lambda worker, _: os.kill(worker.pid, signal.SIGKILL))

    def child_killed(self):
        return self._hit_worker("One child killed", lambda _, child: os.kill(child, signal.SIGKILL), prefetched=False)

    def worker_frozen(self):
        return self._hit_worker("Worker frozen", lambda worker, _: worker.freeze())

    def worker_stopped(self):
        """A warm stop would finish the run."""
        return self._hit_worker("Worker stopped cold", lambda worker, _: os.kill(worker.pid, signal.SIGQUIT))

    def _hit_owner(self, title, how):
        doomed, self._beat = self._beat, self._new_beat()
        at_any_moment()
        assert Lease.objects.get().name.endswith(f":{doomed.pid}"), "The standby took over from a healthy owner."
        struck = now()
        trees.send(trees.family(doomed.pid), how)
        lease = until(Lease.objects.filter(name__endswith=f":{self._beat.pid}").first, PATIENCE, "the takeover")
        doomed.kill()
        return {(title, "The takeover"): (lease.acquired_at - struck).total_seconds()}

    def owner_killed(self):
        return self._hit_owner("Owner killed", signal.SIGKILL)

    def owner_frozen(self):
        return self._hit_owner("Owner frozen", signal.SIGSTOP)

    def owner_stopped(self):
        return self._hit_owner("Owner stopped", signal.SIGTERM)

    def _crash(self, title, server):
        """A run falls due while the server is down."""
        at_any_moment()
        handle = workload.roll_call.using(run_after=1).enqueue()
        server.kill()
        time.sleep(random.uniform(1.5, 4))
        server.start()
        back = now()
        db.disconnect()
        # The engine may find the server a moment before this process does.
        return {(title, "The start of a run that fell due meanwhile"): max(0, seconds_to_start(handle, back))}

    def postgres_back(self):
        return self._crash("PostgreSQL back after a crash", self._servers.database.primary)

    def broker_back(self):
        return self._crash("Redis back, empty", self._servers.broker)
