"""The processes, and each way of hurting them. A fault's method returns once its targets have been brought back."""

import os
import random
import signal
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime

from teei.stack import trees
from tests.chaos.series import BEATS, WORKERS, Fault
from tests.support.waiting import until

PATIENCE = 180


def now():
    """The servers run on this machine, so this is the database's clock too, even while the database is down."""
    return datetime.now(UTC)


def own_queue(worker):
    return worker.replace(" ", "-")


@dataclass
class Strike:
    """A fault as it happened."""

    fault: Fault
    #: The name that its target has in the stored rows, if it is a beat or a worker.
    victim: str | None
    began: datetime = field(default_factory=now)
    ended: datetime | None = None


class Stage:
    def __init__(self, servers, cluster):
        self._cluster = cluster
        self.cast = {"PostgreSQL": servers.postgres, "the broker": servers.broker}
        self.strikes = []
        #: What went wrong that no row shows.
        self.complaints = []

    def open(self):
        for role in (*BEATS, *WORKERS):
            self._launch(role)
        for role in (*BEATS, *WORKERS):
            self._await(role)

    def strike(self, fault):
        for role in fault.targets:
            self.check_alive(role)
        with self.recording(fault):
            getattr(self, fault.kind)(*fault.targets, lasts=fault.lasts)

    @contextmanager
    def recording(self, fault):
        strike = Strike(fault, self.stored_name(fault.targets[0]))
        self.strikes.append(strike)
        yield
        strike.ended = now()

    def stored_name(self, role):
        member = self.cast[role]
        return member.hostname if role in WORKERS else f":{member.pid}" if role in BEATS else None

    def check_alive(self, role):
        if not (member := self.cast[role]).pid:
            self.complaints.append(f"{member.name} exited by itself, with code {member.exit_code}")
            self._replace(role, 0)

    def _replace(self, role, lasts):
        self.cast[role].kill()
        time.sleep(lasts)
        self._launch(role)
        self._await(role)

    kill_worker = kill_beat = kill_broker = crash_postgres = _replace

    def kill_child(self, role, lasts):
        trees.send(self._a_child(role), signal.SIGKILL)

    def kill_parent(self, role, lasts):
        os.kill(self.cast[role].pid, signal.SIGKILL)
        time.sleep(lasts)
        self._replace(role, 0)

    def crash_both(self, *roles, lasts):
        for role in roles:
            self.cast[role].kill()
        time.sleep(lasts)
        for role in roles:
            self._launch(role)

    def _freeze_all(self, role, lasts):
        with frozen(trees.family(self.cast[role].pid)):
            time.sleep(lasts)

    freeze_worker = freeze_beat = freeze_broker = freeze_postgres = _freeze_all

    def freeze_child(self, role, lasts):
        with frozen(self._a_child(role)):
            time.sleep(lasts)

    def freeze_parent(self, role, lasts):
        with frozen(trees.family(self.cast[role].pid)[:1]):
            time.sleep(lasts)

    def _stop(self, role, lasts, how=None, send=os.kill):
        member = self.cast[role]
        send(member.pid, how or member.stop_signal)
        if not trees.wait_until_gone(trees.family(member.pid)[:1] if member.pid else [], PATIENCE):
            self.complaints.append(f"{member.name} had not stopped {PATIENCE} s after it was told to")
        self._replace(role, lasts)

    stop_worker_warm = stop_beat = restart_postgres = _stop

    def stop_worker_cold(self, role, lasts):
        self._stop(role, lasts, signal.SIGQUIT)

    def stop_worker_group(self, role, lasts):
        self._stop(role, lasts, send=os.killpg)

    def _a_child(self, role):
        children = [child for child in trees.family(self.cast[role].pid)[1:] if trees.is_alive(child)]
        return random.sample(children, min(1, len(children)))

    def _launch(self, role):
        if role in WORKERS:
            self.cast[role] = self._cluster.worker("-Q", f"celery,{own_queue(role)}", concurrency=3, wait=False)
        elif role in BEATS:
            self.cast[role] = self._cluster.beat(wait=False)
        else:
            self.cast[role].start()

    def _await(self, role):
        """By its log, because the database may be down."""
        if role in (*WORKERS, *BEATS):
            member, word = self.cast[role], " ready." if role in WORKERS else "owns the schedule"
            until(lambda: word in member.output or not member.pid, PATIENCE, f"{member.name} to start")


@contextmanager
def frozen(processes):
    trees.send(processes, signal.SIGSTOP)
    try:
        yield
    finally:
        trees.send(processes, signal.SIGCONT)
