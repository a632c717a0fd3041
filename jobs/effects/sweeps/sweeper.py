"""One attempt's turn at one sweep."""

import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol

from django.db import Error

from teei.jobs.effects import fence
from teei.jobs.effects.sweeps import progress_bar, routes, threads
from teei.jobs.effects.sweeps.options import SweepOptions, is_about_the_row
from teei.jobs.effects.sweeps.progress import Counts, Progress, open_sweep, stepped_rows
from teei.jobs.effects.sweeps.routes import Portion
from teei.jobs.effects.sweeps.stepping import AfterCommit, Stepper
from teei.jobs.errors import OutOfBudget
from teei.jobs.ledger.claim import Claim
from teei.jobs.models.sweeps import BadRow, Sweep
from teei.jobs.text import summary

MOST_TRIES = 10


class Attempt(Protocol):
    """What a sweep or a step needs of the attempt that it runs in."""

    claim: Claim

    @property
    def should_yield(self) -> bool: ...

    def do_whole(self, work: Callable[[], Any]) -> tuple[Any, str]: ...

    def watch(self) -> Callable[[], str]: ...

    def degrade(self, reason: str) -> None: ...

    def clear_degraded(self, prefix: str) -> None: ...


@dataclass
class Turn:
    """What the sweeps of one attempt share."""

    attempt: Attempt
    names: set[str] = field(default_factory=set)
    moved: bool = False

    @property
    def is_over(self) -> bool:
        # A job that spends its whole budget before it reaches the sweep would otherwise go round for ever.
        return self.moved and self.attempt.should_yield

    def sweep(self, options: SweepOptions) -> Counts:
        fence.require_outside(self.attempt.claim, "run.sweep", "it commits as it goes, so that it can resume")
        if options.name in self.names:
            raise ValueError(
                f"This job has already run {options.title}. A run finds its place in each sweep by name, so give "
                "every further sweep a name= of its own."
            )
        self.names.add(options.name)
        return Sweeper(self, options).run()


class Sweeper:
    def __init__(self, turn: Turn, options: SweepOptions) -> None:
        self._turn, self._options = turn, options
        self._claim = claim = turn.attempt.claim
        stored = Sweep.objects.filter(run=claim.run_id, name=options.name).first()
        self._sweep = sweep = stored or open_sweep(claim, routes.lay_out(options, claim))
        self._route = routes.follow(options, sweep.route) if sweep.route else None
        self._stepped = stepped_rows(sweep) if stored else set()
        self._has_bad_rows = bool(stored) and BadRow.objects.filter(sweep=sweep).exists()
        self._progress = Progress(claim, sweep)
        self._stepper = Stepper(options, claim, sweep.pk)
        self._lock = threading.Lock()
        self._stop = threading.Event()

    def run(self) -> Counts:
        # A finished sweep still has steps if the attempt that mended its last bad row was lost just then.
        if self._route or self._has_bad_rows or self._stepped or self._sweep.failed:
            try:
                self._travel()
            except (Exception, OutOfBudget):
                with suppress(Error):  # The steps hold the same, and the first error is the one to report.
                    self._progress.store(left_over=self._beyond_limit + self._unreached)
                raise
            self._progress.store(left_over=self._beyond_limit, finished=True)
        self._report_bad_rows()
        return self._progress.counts

    @property
    def _beyond_limit(self) -> int:
        return self._sweep.route.get("beyond", 0) if self._sweep.route else self._sweep.left_over

    @property
    def _unreached(self) -> int:
        return self._route.left(self._progress.place.position, stepped_rows(self._sweep)) if self._route else 0

    def _travel(self) -> None:
        sweep, options = self._sweep, self._options
        passed = sweep.done + sweep.already_done
        with progress_bar.drawn(
            options.name or sweep.model, passed, lambda: sweep.failed + self._unreached
        ) as self._advance:
            if self._has_bad_rows:
                self._work_through(routes.second_chances(options, sweep, self._claim.attempt))
            if self._route:
                self._work_through(routes.portions(options, self._route, sweep.position, self._stepped))

    def _work_through(self, portions: Iterator[Portion]) -> None:
        # Other connections cannot see the rows of a borrowed transaction, such as a TestCase's.
        if self._options.concurrency == 1 or self._claim.borrowed:
            self._work(portions)
        else:
            threads.together(partial(self._work, portions), self._options.concurrency, self._stop)
        if self._stop.is_set():
            raise OutOfBudget

    def _work(self, portions: Iterator[Portion]) -> None:
        while portion := self._next(portions):
            if portion.ids and not self._deal_with(portion):
                return
            with self._lock:
                self._progress.settle(portion)
                self._advance(len(portion.ids) + portion.already_done)

    def _next(self, portions: Iterator[Portion]) -> Portion | None:
        with self._lock:
            if self._stop.is_set():
                return None
            if self._progress.is_due:
                self._progress.store()
            portion = next(portions, None)
            if portion is None or self._must_stop():
                return None
            self._progress.start(portion)
            self._turn.moved |= not portion.ids
            return portion

    def _must_stop(self) -> bool:
        if self._turn.is_over:
            self._stop.set()
        return self._stop.is_set()

    def _deal_with(self, portion: Portion) -> bool:
        """False if the sweep had to stop before every row of the portion was done or recorded as bad."""
        stops = self._options.on_error == "stop"
        try:
            self._take(portion)
        except AfterCommit as wrapper:
            cause = wrapper.__cause__
            assert isinstance(cause, Exception)
            if stops or not is_about_the_row(cause):
                raise cause from cause.__cause__
            self._turn.attempt.degrade(f"An on_commit callback of {self._options.title} raised {summary(cause)}")
        except Exception as error:
            if not is_about_the_row(error):
                raise
            if stops:
                self._stop.set()
                self._stepper.record_failure(portion, error)
                raise
            if len(portion.ids) > 1:
                return self._split(portion)
            self._stepper.record_failure(portion, error)
        self._turn.moved = True
        return True

    def _take(self, portion: Portion) -> None:
        """Under SERIALIZABLE a transaction may have to be tried again. The failed call may have changed the objects."""
        for tries in range(1, 1 if self._claim.at_most_once else MOST_TRIES):
            try:
                return self._stepper.take(portion)
            except Error as error:
                if not fence.may_try_again(error):
                    raise
            time.sleep(random.uniform(0, 0.002 * 2**tries))
            portion = replace(portion, rows=self._options.rows.fetch(portion.ids))
        return self._stepper.take(portion)

    def _split(self, portion: Portion) -> bool:
        """Halve a batch that failed until its bad rows stand alone. The failed call may have changed the objects."""
        middle = len(portion.ids) // 2
        return all(
            not self._must_stop() and self._deal_with(replace(portion, ids=ids, rows=self._options.rows.fetch(ids)))
            for ids in (portion.ids[:middle], portion.ids[middle:])
        )

    def _report_bad_rows(self) -> None:
        attempt, opening = self._turn.attempt, f"Bad rows in {self._options.title}:"
        attempt.clear_degraded(opening)  # An earlier attempt's verdict, which came along with the run.
        if failed := self._progress.counts["failed"]:
            first = BadRow.objects.filter(sweep=self._sweep).order_by("row")[0]
            attempt.degrade(f"{opening} {failed:,}, such as {self._sweep.model} {first.row}, with {first.reason}")
