"""Steps, calls and sleeps: each is stored under its name, and is not done again when the job starts from its top."""

import json
import time
from asyncio import CancelledError
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import Any, NamedTuple

from asgiref.sync import sync_to_async
from django.core.serializers.json import DjangoJSONEncoder

from teei.jobs import db
from teei.jobs.effects import blame, fence, keys
from teei.jobs.effects.sweeps.sweeper import Turn
from teei.jobs.errors import FlowError, OutOfBudget, Waiting
from teei.jobs.models import FlowStep
from teei.jobs.policies.policy import Policy
from teei.jobs.text import summary

#: Every turn reads them all.
MOST_STEPS = 10_000
LONGEST_NAME = 200

STORED = """
SELECT name, kind, result_json, degraded, ended_at <= statement_timestamp() OR kind <> 'sleep' AS is_over
FROM teei_jobs_flowstep WHERE run_id = %(run)s
"""

STORE = """
INSERT INTO teei_jobs_flowstep (run_id, name, kind, fence, result_json, degraded, started_at, ended_at)
SELECT %(run)s, %(name)s, %(kind)s, %(fence)s, %(result)s, %(degraded)s,
    statement_timestamp() - %(took)s * interval '1 s',
    coalesce(%(until)s::timestamptz, statement_timestamp() + %(lasts)s * interval '1 s')
WHERE teei_jobs_fence_v1(%(run)s, %(fence)s::int, %(checks_deadline)s) RETURNING 1
"""

SLEEP_LEFT = """
SELECT extract(epoch FROM ended_at - statement_timestamp())::float8 AS seconds FROM teei_jobs_flowstep
WHERE run_id = %(run)s AND name = %(name)s
"""


class Stored(NamedTuple):
    kind: str
    result_json: str
    is_over: bool
    degraded: str = ""


def name_of(name: Any, caller: str) -> str:
    try:
        text = keys.text(name)
    except TypeError:
        text = ""
    if not (0 < len(text) <= LONGEST_NAME and text.isprintable()):
        raise FlowError(
            f"{caller} takes a name first, by which a later turn finds it again: one line of at most {LONGEST_NAME} "
            f"characters. This is {repr(name)[:80]}."
        )
    return text


class Steps:
    """Those of one run, as one attempt sees them."""

    def __init__(self, turn: Turn, policy: Policy, announce: Callable[[str], AbstractContextManager[None]]) -> None:
        self._turn, self._claim, self._policy, self._announce = turn, turn.attempt.claim, policy, announce
        self._used: set[str] = set()

    @cached_property
    def stored(self) -> dict[str, Stored]:
        with blame.ours():
            rows = db.rows(STORED, run=self._claim.run_id) if self._claim.fence > 1 else []
        return {row.pop("name"): Stored(**row) for row in rows}

    def step(self, name: str, work: Callable[[], Any]) -> Any:
        with self._reaching(name, FlowStep.Kind.STEP) as is_new:
            if is_new:
                began = time.monotonic()
                with self._announce(name), fence.transaction(self._claim, is_new=True):
                    value, degraded = self._turn.attempt.do_whole(work)
                    result = self._as_json(name, value)
                    fence.require_intact()
                    self._store(name, FlowStep.Kind.STEP, result, degraded, took=time.monotonic() - began)
                self._note(name, FlowStep.Kind.STEP, result)
        return json.loads(self.stored[name].result_json)

    def call(self, name: str, work: Callable[[], Any], kind: FlowStep.Kind = FlowStep.Kind.CALL) -> Any:
        with self._reaching(name, kind) as is_new:
            if is_new:
                began = time.monotonic()
                with self._announce(name):
                    with fence.outside_work(self._claim):
                        value, degraded = self._turn.attempt.do_whole(work)
                    # A spread's spans are bounded by the number of children.
                    result = json.dumps(value) if kind == FlowStep.Kind.SPREAD else self._as_json(name, value)
                    self._store(name, kind, result, degraded, took=time.monotonic() - began)
                self._note(name, kind, result)
        return json.loads(self.stored[name].result_json)

    async def acall(
        self, name: str, work: Callable[[], Awaitable[Any]], in_flight: AbstractContextManager[None]
    ) -> Any:
        """As `call`. Each query, and whatever ends the attempt, is left to the attempt's thread."""
        kind = FlowStep.Kind.CALL

        def begin() -> None:
            if name not in self.stored:
                if self._turn.is_over:
                    raise OutOfBudget
                fence.require_may_begin(self._claim)

        def finish(value: Any, look_back: Callable[[], str], took: float) -> None:
            degraded, result = look_back(), self._as_json(name, value)
            self._store(name, kind, result, degraded, took=took)
            self._note(name, kind, result)

        fence.require_top_level(self._claim, "run.acall")
        await sync_to_async(begin)()
        with self._reaching(name, kind, heeds_budget=False) as is_new:
            if is_new:
                began, look_back = time.monotonic(), self._turn.attempt.watch()
                with in_flight, self._announce(name):
                    with fence.calling(self._claim):
                        value = await work()
                    await sync_to_async(finish)(value, look_back, time.monotonic() - began)
        return json.loads(self.stored[name].result_json)

    def sleep(self, name: str, until: Any, seconds: float) -> None:
        """Until that time or, given none, for that long."""
        with self._reaching(name, FlowStep.Kind.SLEEP) as is_new:
            if is_new:
                self._store(name, FlowStep.Kind.SLEEP, "null", until=until, lasts=seconds)
                self._note(name, FlowStep.Kind.SLEEP, "null")
        if not self.stored[name].is_over:
            with blame.ours():
                (left,) = db.rows(SLEEP_LEFT, run=self._claim.run_id, name=name)
            if left["seconds"] > 0:
                raise Waiting("sleep", f"It sleeps at {name!r}.", left["seconds"])

    @contextmanager
    def _reaching(self, name: str, kind: str, *, heeds_budget: bool = True) -> Iterator[bool]:
        """Yields whether it is still to be done. One that fails may be tried again under its name."""
        fence.require_top_level(self._claim, f"run.{kind}")
        if name in self._used:
            way = "a_job.using(name=...)" if kind == FlowStep.Kind.SPREAD else "f'charge {order.pk}'"
            raise FlowError(
                f"The step name {name!r} is used twice in this run of {self._claim.job}, and the second would only get "
                f"the result of the first. Give each a name of its own, as in {way}."
            )
        stored = self.stored.get(name)
        if stored and stored.kind != kind and {stored.kind, kind} != {FlowStep.Kind.STEP, FlowStep.Kind.CALL}:
            raise FlowError(f"{name!r} is stored as a {stored.kind} of this run, and is now a {kind}. Rename it.")
        if not stored and len(self.stored) >= MOST_STEPS:
            raise FlowError(
                f"A run may have {MOST_STEPS:,} steps, calls and sleeps, and {name!r} is one more. Use run.sweep for "
                "many rows, and jobs.Snooze to wait again and again."
            )
        if heeds_budget and not stored and self._turn.is_over:
            raise OutOfBudget
        self._used.add(name)
        for reason in stored.degraded.splitlines() if stored else ():
            self._turn.attempt.degrade(reason)
        try:
            yield not stored
        except (Exception, CancelledError):
            self._used.discard(name)
            raise

    def _as_json(self, name: str, value: Any) -> str:
        try:
            text = json.dumps(value, cls=DjangoJSONEncoder, allow_nan=False)
        except (TypeError, ValueError, RecursionError) as error:
            raise FlowError(
                f"The result of the step {name!r} is stored as JSON, and this one cannot be ({summary(error)}). "
                "Return an id in place of an object, or nothing."
            ) from None
        if len(text) > self._policy.max_bytes:
            raise FlowError(
                f"The result of the step {name!r} takes {len(text):,} bytes, and the limit is "
                f"{self._policy.max_bytes:,}. Store the data in a row and return its id, or raise max_bytes."
            )
        return text

    def _store(self, name: str, kind: str, result: str, degraded: str = "", **times: Any) -> None:
        with blame.ours():
            times = {"took": 0, "until": None, "lasts": 0, **times}
            fence.statement(self._claim, STORE, name=name, kind=str(kind), result=result, degraded=degraded, **times)

    def _note(self, name: str, kind: str, result: str) -> None:
        self.stored[name] = Stored(kind, result, is_over=kind != FlowStep.Kind.SLEEP)
        self._turn.moved = True
