"""Causes each fault and counts what was written. Import it once Django is set up."""

from collections.abc import Callable

from teei.stack.processes import Process
from teei.stack.terminal import say
from teei.verify import guarded, ledger, naive
from teei.verify.report import Count, Report


class Trials:
    def __init__(self, worker: Process, require_all_running: Callable[[], None]) -> None:
        self.worker = worker
        self.require_all_running = require_all_running

    def run(self) -> Report:
        ledger.create()
        counts = [*self.two_ticks(), *self.throw_after_claim(), *self.killed_worker()]
        return Report(counts, self.seconds_to_resume())

    def two_ticks(self) -> list[Count]:
        fault = "Two ticks at once"
        say(fault)
        for _ in range(2):
            naive.tick.delay()
            guarded.tick.enqueue()
        self._wait_for_both("tick finished", 2)
        return [
            Count(fault, "plain task: look, then write", ledger.count("naive tick effect"), expected=2),
            Count(fault, "teei: run.once", ledger.count("guarded tick effect"), expected=1),
        ]

    def throw_after_claim(self) -> list[Count]:
        fault = "A throw just after the claim"
        say(fault)
        naive.throw.delay()
        guarded.throw.enqueue()
        self._wait_for_both("throw finished", 1)
        return [
            Count(fault, "plain task: key first, then retry", ledger.count("naive throw effect"), expected=0),
            Count(fault, "teei: run.once", ledger.count("guarded throw effect"), expected=1),
        ]

    def killed_worker(self) -> list[Count]:
        fault = f"Worker killed at {ledger.KILLED_AFTER} of {ledger.ITEMS}"
        say(f"{fault}, and a new one started")
        naive.batch.delay()
        guarded.batch.enqueue()
        self._wait_for_both("batch effect", ledger.KILLED_AFTER)
        self.worker.kill()
        ledger.write("worker killed")
        self.worker.start()
        ledger.wait_for("guarded batch finished", meanwhile=self.require_all_running)
        return [
            # Redis hands its message out again only after the visibility timeout, which is an hour.
            Count(fault, "plain task: acks_late, so far", ledger.count("naive batch effect"), ledger.KILLED_AFTER),
            Count(fault, "teei: run.once for each", ledger.count("guarded batch effect"), ledger.ITEMS),
        ]

    def seconds_to_resume(self) -> float | None:
        [killed] = ledger.times("worker killed")
        since = [(at - killed).total_seconds() for at in ledger.times("guarded batch effect") if at > killed]
        return min(since, default=None)

    def _wait_for_both(self, entry: str, how_many: int) -> None:
        for side in ("naive", "guarded"):
            ledger.wait_for(f"{side} {entry}", how_many, self.require_all_running)
