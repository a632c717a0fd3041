"""The processes, and each way of hurting them. A fault's method returns once its targets have been brought back."""

import os
import random
import signal
import threading
import time
from collections import deque
from contextlib import contextmanager
from uuid import UUID

from teei.stack import trees
from tests.chaos import harms
from tests.chaos.database import PATIENCE
from tests.chaos.harms import Harm, Strike, now
from tests.chaos.hosts import Host
from tests.chaos.series import BEATS, WORKERS
from tests.support.cluster import ROOT
from tests.support.waiting import until

#: Seconds for a process to stop. Release 1 may hang on a silent link, and is then killed, as a platform would.
TO_STOP, TO_STOP_RELEASE_1 = 60, 15
#: Longer than anything is waited for, so no help to the engine. After that, its sockets are freed.
STRANDED_FOR = 2 * PATIENCE


def own_queue(worker):
    return worker.replace(" ", "-")


class Stage:
    def __init__(self, servers, folder, settings, release_1=None):
        """Given the tree of release 1, every process starts on that."""
        self._database, self._release_1 = servers.database, release_1
        self._notes = folder / "processes.txt"
        self._notes.touch()
        settings = {**settings, "CHAOS_PROCESSES": str(self._notes)}
        self._hosts = {role: Host(servers, folder, settings, release_1 or ROOT) for role in (*BEATS, *WORKERS)}
        self.cast = {"PostgreSQL": servers.database.primary, "the broker": servers.broker}
        self._old_owner = Harm(harms.OLD_OWNER, None)
        self.strikes, self.harms = [], [self._old_owner] if release_1 else []
        self._striking, self._stranded = {}, deque()
        #: What went wrong that no row shows.
        self.complaints = []
        #: Set when no more faults are to come.
        self.closing = threading.Event()
        self.after_release_1 = lambda: None

    def open(self):
        for role in self._hosts:
            self._launch(role)
        for role in self._hosts:
            self._await(role)

    def close(self):
        for host in self._hosts.values():
            host.close()

    def processes(self):
        """By (run, fence), the process that began each attempt."""
        notes = map(str.split, self._notes.read_text().splitlines())
        return {(UUID(run), int(fence)): harms.Process(int(pid), age == "old") for run, fence, pid, age in notes}

    def still_old(self):
        return [role for role, host in self._hosts.items() if host.is_old]

    def strike(self, fault):
        for role in self.cast.keys() & fault.targets:
            self.check_alive(role)
        with self.recording(fault):
            getattr(self, fault.kind)(*fault.targets, lasts=fault.lasts)

    @contextmanager
    def recording(self, fault):
        strike = Strike(fault, self.stored_name(fault.targets[0]))
        self.strikes.append(strike)
        self._striking.update(dict.fromkeys(fault.targets, strike))
        outage = self._harm("PostgreSQL", harms.OUTAGE) if "PostgreSQL" in fault.targets else None
        try:
            yield
        finally:
            strike.ended = min(strike.ended, now())
            if outage:
                outage.ended = strike.ended
            for role in fault.targets:
                del self._striking[role]

    def _harm(self, role, how, **details):
        harm = Harm(how, self.stored_name(role), strike=self._striking.get(role), **details)
        if role in WORKERS or how == harms.OUTAGE:
            self.harms.append(harm)
        return harm

    @contextmanager
    def _harming(self, role, how, **details):
        harm = self._harm(role, how, **details)
        try:
            yield
        finally:
            harm.ended = now()

    def stored_name(self, role):
        return self.cast[role].hostname if role in WORKERS else f":{self.cast[role].pid}" if role in BEATS else None

    def check_alive(self, role):
        if not (member := self.cast[role]).pid:
            if not getattr(member, "is_old", False):
                self.complaints.append(f"{member.name} exited by itself, with code {member.exit_code}")
            self._harm(role, harms.KILLED, began=self.strikes[0].began)  # Nobody saw when.
            self._replace(role, 0)

    # Killing

    def _replace(self, role, lasts):
        self._harm(role, harms.KILLED)
        self.cast[role].kill()
        time.sleep(lasts)
        self._launch(role)
        self._await(role)

    kill_worker = kill_beat = kill_broker = crash_postgres = _replace

    def kill_child(self, role, lasts):
        for child in self._a_child(role):
            self._harm(role, harms.KILLED, pid=child.pid)
            trees.send([child], signal.SIGKILL)

    def kill_parent(self, role, lasts):
        """A child that outlives it is healthy, for as long as it does."""
        parent, *children = trees.family(self.cast[role].pid)
        seen_alive, end = now(), time.monotonic() + lasts
        parent.kill()
        while True:
            looked = now()
            for child in [child for child in children if not trees.is_alive(child)]:
                self._harm(role, harms.KILLED, pid=child.pid, began=seen_alive)
                children.remove(child)
            if time.monotonic() > end:
                break
            seen_alive = looked
            time.sleep(0.05)
        self._replace(role, 0)

    def crash_both(self, *roles, lasts):
        for role in roles:
            self.cast[role].kill()
        time.sleep(lasts)
        for role in roles:
            self._launch(role)

    # Freezing

    @contextmanager
    def frozen(self, role):
        with self._harming(role, harms.FROZEN), frozen(trees.family(self.cast[role].pid)):
            yield

    def _freeze_all(self, role, lasts):
        with self.frozen(role):
            time.sleep(lasts)

    freeze_worker = freeze_beat = freeze_broker = freeze_postgres = _freeze_all

    def freeze_child(self, role, lasts):
        for child in self._a_child(role):
            with self._harming(role, harms.FROZEN, pid=child.pid), frozen([child]):
                time.sleep(lasts)

    def freeze_parent(self, role, lasts):
        with frozen(trees.family(self.cast[role].pid)[:1]):
            time.sleep(lasts)

    # Stopping

    def _wind_down(self, role, how=None, send=os.kill):
        member = self.cast[role]
        parent, is_old = trees.family(member.pid)[:1], getattr(member, "is_old", False)
        send(member.pid, how or member.stop_signal)
        if not trees.wait_until_gone(parent, TO_STOP_RELEASE_1 if is_old else TO_STOP) and not is_old:
            self.complaints.append(f"{member.name} had not stopped {TO_STOP} s after it was told to, at {now():%T}")

    def _stop(self, role, lasts, **how):
        self._wind_down(role, **how)
        self._replace(role, lasts)

    stop_worker_warm = stop_beat = restart_postgres = _stop

    def stop_worker_cold(self, role, lasts):
        self._harm(role, harms.STOPPED)
        self._stop(role, lasts, how=signal.SIGQUIT)

    def stop_worker_group(self, role, lasts):
        self._harm(role, harms.STOPPED)
        self._stop(role, lasts, send=os.killpg)

    # Deploying

    def upgrade_worker(self, role, lasts):
        self._hosts[role].root = ROOT
        self._stop(role, lasts)

    def roll_back_worker(self, role, lasts):
        self._hosts[role].root = self._release_1
        self._stop(role, lasts)

    def upgrade_beats(self, *roles, lasts):
        """Together, as the guide to upgrading says."""
        for role in roles:
            self._hosts[role].root = ROOT
            self._wind_down(role)
            self.cast[role].kill()
        self._old_owner.ended = now()
        for step in (self._launch, self._await):
            for role in roles:
                step(role)
        self._striking[roles[0]].ended = now()
        self.after_release_1()

    # A database that keeps running

    def make_read_only(self, role, lasts):
        with self._database.read_only():
            time.sleep(lasts)

    def use_up_connections(self, role, lasts):
        self._database.use_up_connections(lasts)

    def promote_standby(self, role, lasts):
        self._database.fail_over(lasts)
        self.cast[role] = self._database.primary
        self._striking[role].ended = now()
        self._database.build_standby()

    def hold_snapshot(self, role, lasts):
        self._database.hold_snapshot(lambda: self.closing.wait(lasts))

    # One process's connections

    def end_sessions(self, role, lasts):
        """Twice, so that the second may catch it mending the first."""
        with self._harming(role, harms.DISCONNECTED):
            self._database.end_sessions(self._hosts[role].database_link)
            time.sleep(lasts)
            self._database.end_sessions(self._hosts[role].database_link)

    def strand_database_link(self, role, lasts):
        with self._harming(role, harms.DISCONNECTED):
            self._strand(self._hosts[role].database_link)

    def strand_broker_link(self, role, lasts):
        self._strand(self._hosts[role].broker_link)

    def silence_database_link(self, role, lasts):
        with self._harming(role, harms.CUT_OFF), self._hosts[role].database_link.silent():
            time.sleep(lasts)

    def silence_broker_link(self, role, lasts):
        with self._hosts[role].broker_link.silent():
            time.sleep(lasts)

    def _strand(self, link):
        self._stranded.append((time.monotonic(), link.strand()))
        if self._stranded[0][0] < time.monotonic() - STRANDED_FOR:
            self._stranded.popleft()[1]()

    def _a_child(self, role):
        children = [child for child in trees.family(self.cast[role].pid)[1:] if trees.is_alive(child)]
        return random.sample(children, min(1, len(children)))

    def _launch(self, role):
        if role in WORKERS:
            self.cast[role] = self._hosts[role].worker("-Q", f"celery,{own_queue(role)}", concurrency=3)
        elif role in BEATS:
            self.cast[role] = self._hosts[role].beat(wait=False)
        else:
            self.cast[role].start()

    def _await(self, role):
        if role in self._hosts:
            await_start(self.cast[role])


def await_start(member):
    """By its log, because the database may be down."""
    word = " ready." if member.name.startswith("worker") else "owns the schedule"
    until(lambda: word in member.output or not member.pid, PATIENCE, f"{member.name} to start")


@contextmanager
def frozen(processes):
    trees.send(processes, signal.SIGSTOP)
    try:
        yield
    finally:
        trees.send(processes, signal.SIGCONT)
