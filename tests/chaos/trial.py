"""One trial: set the stage, strike, let everything settle, and report."""

import os
import signal
import threading
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from statistics import mean

from django.core.management import call_command
from django.db.models import Q
from django.test import override_settings
from django_celery_beat.models import PeriodicTask

from teei.jobs import db
from teei.jobs.models import Cursor, Ticket
from teei.stack.processes import stop_together
from tests.chaos import audit, recovery, workload
from tests.chaos.backlog import Backlog
from tests.chaos.customers import Customers
from tests.chaos.database import PATIENCE
from tests.chaos.harms import now
from tests.chaos.hosts import Host, install_release_1
from tests.chaos.series import BEATS, WORKERS, Fault, series
from tests.chaos.stage import Stage, own_queue
from tests.club.models import Latch, Member
from tests.support import driver
from tests.support.waiting import until

PROGRESS_EVERY = 25
#: Violations, for each check.
SHOWN = 40

#: What release 1 enqueues: the first run of the backlog, put off for now, and work to be under way in the migration.
OLD_ORDERS = """
import tests.club.celery
from tests.chaos import workload
workload.bulk.using(run_after=86400).enqueue()
for fact in range(-12, 0):
    workload.unkeyed.enqueue(), workload.parent.enqueue(), workload.laned.enqueue(fact)
"""


class Trial:
    def __init__(self, servers, folder, options):
        self._servers, self._folder, self._options = servers, folder, options
        self._release_1 = install_release_1(folder / "release-1") if options.deploy else None
        settings = {
            "CELERY_BEAT_SCHEDULE": workload.schedule(),
            "CELERY_IMPORTS": [workload.__name__, "tests.faults.unguarded"],
            "JOBS_LANES": workload.LANES,
            "WITHOUT": {"fence"}.intersection(options.without),
        }
        self._stage = Stage(servers, folder, settings, self._release_1)
        self._customers = Customers()
        self._backlog = Backlog(servers.broker.url)
        self._stage.after_release_1 = self._backlog.make_due
        self._loads = [os.getloadavg()[0]]
        self._cut_short = threading.Event()

    def run(self):
        """Returns the number of violations."""
        options = self._options
        faults = series(options.faults - 1, options.seed, options.kinds, options.deploy)
        with closing(self._stage), override_settings(JOBS_LANES=workload.LANES):
            self._prepare()
            if any(fault.kind == "promote_standby" for fault in faults):
                self._servers.database.build_standby()
            self._stage.open()
            signal.signal(signal.SIGINT, self._interrupt)
            if options.deploy:
                self._migrate_under_load()
            self._customers.start()
            self._strike_the_bait()
            self._strike(faults)
            self._finish_deploying()
            self._customers.close()
            cutoff = self._settle()
        return self._report(audit.Evidence.gather(cutoff, self._customers, self._stage), options.seed)

    def _interrupt(self, *_):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        self._cut_short.set()

    def _prepare(self):
        if self._release_1:
            with closing(Host(self._servers, self._folder, {}, self._release_1)) as old:
                old.command("migrate")
                old.command("shell", "-c", OLD_ORDERS)
            call_command("migrate", "club", verbosity=0)
        else:
            call_command("migrate", verbosity=0)
            driver.store(workload.bulk, 1)
        if not self._options.no_backlog:
            self._backlog.fill(self._options.faults)
        db.rows(workload.TABLES)
        Member.objects.bulk_create(Member() for _ in range(workload.MEMBERS))
        if "key" in self._options.without:
            db.rows("ALTER TABLE teei_jobs_key DROP CONSTRAINT teei_jobs_key_pkey")

    def _migrate_under_load(self):
        until(lambda: db.rows("SELECT 1 FROM chaos_effect LIMIT 1"), PATIENCE, "release 1 to be at work")
        began = now()
        call_command("migrate", verbosity=0)
        print(f"{began:%T}       migrated under release 1, in {(now() - began).total_seconds():.1f} s")

    def _strike_the_bait(self):
        """The first fault is aimed, so that even the shortest trial needs both the key and the fence."""
        bait = workload.bait.enqueue()
        until(lambda: db.rows("SELECT 1 FROM chaos_effect WHERE label = 'bait'"), PATIENCE)
        holder = Ticket.objects.get(pk=bait.id).worker
        role = next(role for role in WORKERS if self._stage.stored_name(role) == holder)
        print(f"{now():%T}    1  freeze worker: {role}, until its run is taken over")
        with self._stage.recording(Fault("freeze_worker", (role,), 0, 0)), self._stage.frozen(role):
            Latch.open("bait")
            until(lambda: bait.outcome, PATIENCE, "the takeover")

    def _strike(self, faults):
        """A fault whose target is not back yet waits for it, and holds up only a second one for the same target."""
        under_way, queued_behind = {}, {}
        began = due = time.monotonic()
        with ThreadPoolExecutor(2 * len(self._stage.cast) + 2) as threads:
            try:
                for number, fault in enumerate(faults, 2):
                    # Time that was lost is made up, at no more than twice the pace.
                    due += fault.after
                    if self._cut_short.wait(max(due - time.monotonic(), fault.after / 2)):
                        print(f"{now():%T}       cut short; waiting for the faults that are under way")
                        break
                    wait([each for role in fault.targets for each in queued_behind.get(role, ())])
                    earlier = [under_way[role] for role in under_way.keys() & fault.targets]
                    queued_behind |= dict.fromkeys(fault.targets, earlier)
                    under_way |= dict.fromkeys(fault.targets, threads.submit(self._strike_one, number, fault, earlier))
                    self._loads.append(os.getloadavg()[0])
                    self._backlog.look_at_the_queue()
                    if number % PROGRESS_EVERY == 0:
                        self._show_progress(number, (time.monotonic() - began) / (number - 1))
            finally:
                self._stage.closing.set()

    def _strike_one(self, number, fault, earlier):
        wait(earlier)
        print(f"{now():%T} {number:4}  {fault}\n", end="")  # In one write, as other threads print too.
        try:
            self._stage.strike(fault)
        except Exception:  # What was done until now still deserves its audit.
            self._stage.complaints.append(f"fault {number} ({fault}) went wrong:\n{traceback.format_exc()}")
            self._cut_short.set()

    def _show_progress(self, number, pace):
        left = (self._options.faults - number) * pace / 60
        print(
            f"{now():%T}       {number} of {self._options.faults}, one every {pace:.1f} s; {left:.0f} min to go; "
            f"load {self._loads[-1]:.1f}; {len(self._stage.complaints)} complaints so far"
        )

    def _finish_deploying(self):
        """If the series ended in the middle of a deploy. It is today's engine that has to settle."""
        for role in (role for role in self._stage.still_old() if role in WORKERS):
            self._stage.strike(Fault("upgrade_worker", (role,), 0, 0))
        if self._stage.still_old():
            self._stage.strike(Fault("upgrade_beats", BEATS, 0, 0))

    def _settle(self):
        """Give all that is due by now the time to end, with no help. Each worker must show that it still consumes."""
        db.disconnect()
        self._backlog.look_at_the_queue()
        self._backlog.withdraw_the_rest()
        cutoff = now()
        for role in self._stage.cast:
            self._stage.check_alive(role)
        for role in WORKERS:
            workload.roll_call.apply_async(queue=own_queue(role))
        behind = Cursor.objects.filter(next_due__lte=cutoff)
        unfired = PeriodicTask.objects.filter(one_off=True, enabled=True)
        waiting = Ticket.objects.filter(Q(cursor=None) | Q(slot__lte=cutoff))
        fewest, since = float("inf"), time.monotonic()
        while (left := unfired.count() + behind.count() + waiting.count()) and time.monotonic() < since + PATIENCE:
            if left < fewest:
                fewest, since = left, time.monotonic()
            time.sleep(0.2)
        # A clean stop lets any thawed attempt finish what it is trying to do.
        stop_together([self._stage.cast[role] for role in (*BEATS, *WORKERS)], PATIENCE)
        return cutoff

    def _report(self, evidence, seed):
        strikes = self._stage.strikes
        seconds = (evidence.cutoff - strikes[0].began).total_seconds()
        print(f"\nSeed {seed}: {len(strikes)} faults in {seconds:.0f} s")
        print(f"Load average on {os.cpu_count()} cores: mean {mean(self._loads):.1f}, peak {max(self._loads):.1f}")
        print("Faults:", _tally(strike.fault.kind for strike in strikes))
        print(
            "Runs and skipped slots:",
            _tally(run.outcome or "due after the end" for run in evidence.runs for _ in range(run.slots)),
        )
        print("Attempts:", _tally(attempt.outcome for attempt in evidence.attempts))
        if old := sum(process.is_old for process in evidence.processes.values()):
            print(f"Attempts by release 1: {old}")
        print(f"Effects: {len(evidence.effects)}")
        print(f"Backlog: {self._backlog}\n")
        recoveries = recovery.measure(evidence, strikes)
        print(*recovery.table(recoveries, strikes), "", *recovery.longest(recoveries, strikes), "", sep="\n")
        found = {
            **audit.violations(evidence),
            "every process carried on": self._stage.complaints + self._customers.complaints,
            "the backlog stayed in the database": list(self._backlog.violations()),
        }
        for check, violations in found.items():
            print(f"{'FAILED' if violations else 'ok':7}{check}" + f" ({len(violations)})" * bool(violations))
            for violation in violations[:SHOWN]:
                print(f"         {violation}")
        return sum(map(len, found.values()))


def _tally(words):
    return ", ".join(f"{count} {word.replace('_', ' ')}" for word, count in Counter(words).most_common())
