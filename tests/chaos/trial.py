"""One trial: set the stage, strike, let everything settle, and report."""

import os
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from statistics import mean

from django.db.models import Q

from teei.jobs import db
from teei.jobs.models import Cursor, Ticket
from teei.stack import trees
from teei.stack.processes import stop_together
from tests.chaos import audit, recovery, workload
from tests.chaos.backlog import Backlog
from tests.chaos.customers import Customers
from tests.chaos.series import BEATS, WORKERS, Fault, series
from tests.chaos.stage import PATIENCE, Stage, frozen, now, own_queue
from tests.club.models import Latch, Member
from tests.support.cluster import Cluster
from tests.support.waiting import until


class Trial:
    def __init__(self, servers, folder, without):
        self._cluster = Cluster(folder, servers.database_url, servers.broker.url)
        self._cluster.settings.update(servers.settings)
        self._stage = Stage(servers, self._cluster)
        self._customers = Customers()
        self._backlog = Backlog(servers.broker.url)
        self._without = without
        self._loads = [os.getloadavg()[0]]

    def run(self, count, seed):
        """Returns the number of violations."""
        self._prepare()
        self._backlog.fill(count)
        try:
            self._stage.open()
            self._customers.start()
            self._strike_the_bait()
            self._strike(series(count - 1, seed))
            self._customers.close()
            cutoff = self._settle()
        finally:
            for member in self._cluster.members:
                member.kill()
        return self._report(audit.Evidence.gather(cutoff, self._customers), seed)

    def _prepare(self):
        db.rows(workload.TABLES)
        Member.objects.bulk_create(Member() for _ in range(workload.MEMBERS))
        self._cluster.settings.update(
            CELERY_BEAT_SCHEDULE=workload.schedule(),
            CELERY_IMPORTS=[workload.__name__, "tests.faults.unguarded"],
            WITHOUT={"fence"}.intersection(self._without),
        )
        if "key" in self._without:
            db.rows("ALTER TABLE teei_jobs_key DROP CONSTRAINT teei_jobs_key_pkey")

    def _strike_the_bait(self):
        """The first fault is aimed, so that even the shortest trial needs both the key and the fence."""
        bait = workload.bait.enqueue()
        until(lambda: db.rows("SELECT 1 FROM chaos_effect WHERE label = 'bait'"), PATIENCE)
        holder = Ticket.objects.get(pk=bait.id).worker
        role = next(role for role in WORKERS if self._stage.stored_name(role) == holder)
        print(f"{now():%T}    1  freeze worker: {role}, until its run is taken over")
        with (
            self._stage.recording(Fault("freeze_worker", (role,), 0, 0)),
            frozen(trees.family(self._stage.cast[role].pid)),
        ):
            Latch.open("bait")
            until(lambda: bait.outcome, PATIENCE, "the takeover")

    def _strike(self, faults):
        under_way = {}
        with ThreadPoolExecutor(len(self._stage.cast)) as threads:
            for number, fault in enumerate(faults, 2):
                time.sleep(fault.after)
                for role in under_way.keys() & fault.targets:  # On a busy machine it may not be back yet.
                    under_way[role].result()
                what = f"{fault.kind.replace('_', ' ')}: {' and '.join(fault.targets)}"
                print(f"{now():%T} {number:4}  {what}, {fault.lasts:.1f} s")
                under_way |= dict.fromkeys(fault.targets, threads.submit(self._stage.strike, fault))
                self._loads.append(os.getloadavg()[0])
                self._backlog.look_at_the_queue()
            for strike in under_way.values():
                strike.result()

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
        waiting = Ticket.objects.filter(Q(cursor=None) | Q(slot__lte=cutoff))
        fewest, since = float("inf"), time.monotonic()
        while (left := behind.count() + waiting.count()) and time.monotonic() < since + PATIENCE:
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
        print(f"Effects: {len(evidence.effects)}")
        print(f"Backlog: {self._backlog}\n")
        print(*recovery.table(recovery.measure(evidence, strikes)), "", sep="\n")
        found = {
            **audit.violations(evidence),
            "every process carried on": self._stage.complaints,
            "the backlog stayed in the database": list(self._backlog.violations()),
        }
        for check, violations in found.items():
            print(f"{'FAILED' if violations else 'ok':7}{check}" + f" ({len(violations)})" * bool(violations))
            for violation in violations[:10]:
                print(f"         {violation}")
        return sum(map(len, found.values()))


def _tally(words):
    return ", ".join(f"{count} {word.replace('_', ' ')}" for word, count in Counter(words).most_common())
