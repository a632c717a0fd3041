"""What a flow may ask of its `run`: arguments are checked here, and passed on to its steps and its children."""

import inspect
import json
from collections.abc import Awaitable, Callable, Iterable
from datetime import datetime, timedelta
from functools import cached_property, partial
from typing import Any
from uuid import uuid5

from teei.jobs.api.children import MOST_CHILDREN, Children, call_of
from teei.jobs.api.drafts import Request, when
from teei.jobs.api.handle import Handle
from teei.jobs.db import tenants
from teei.jobs.effects import blame, fence, functions
from teei.jobs.effects.steps import Steps, name_of
from teei.jobs.effects.sweeps.options import require_count
from teei.jobs.effects.sweeps.rows import Rows
from teei.jobs.effects.sweeps.sweeper import Turn
from teei.jobs.errors import FlowError
from teei.jobs.models import FlowStep
from teei.jobs.policies import registry
from teei.jobs.worker.attempt import Attempt
from teei.jobs.worker.loop import Loop

LARGER = "Give run.spread a larger size=."


class Flow:
    def __init__(self, attempt: Attempt, turn: Turn) -> None:
        self._attempt, self._turn = attempt, turn
        self._steps = Steps(turn, attempt.policy, attempt.reports.in_step)

    @cached_property
    def _children(self) -> Children:
        return Children(self._attempt, self._turn)

    def step(self, name: Any, fn: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        return self._steps.step(name_of(name, "run.step"), _work("run.step", fn, args, kwargs))

    def call(self, name: Any, fn: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        return self._steps.call(name_of(name, "run.call"), _work("run.call", fn, args, kwargs))

    async def acall(self, loop: Loop, name: Any, fn: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        _require_callable("run.acall", fn)

        def work() -> Awaitable[Any]:
            if inspect.isawaitable(result := fn(*args, **kwargs)):
                return result
            raise FlowError(
                f"run.acall awaits what its function returns, and {getattr(fn, '__qualname__', 'this one')} returned "
                f"{type(result).__name__}. Pass an async function, or wrap this one in asgiref.sync.sync_to_async."
            )

        return await self._steps.acall(name_of(name, "run.acall"), work, loop.in_a_call())

    def sleep(self, name: Any, until: datetime | timedelta | float) -> None:
        self._require_may_wait("run.sleep")
        self._steps.sleep(name_of(name, "run.sleep"), *when(until, "until"))

    def start(self, a_job: Any, args: Any, kwargs: Any) -> Handle:
        call = call_of(a_job, "run.start")
        return self._children.start(call, [(call.name, args, kwargs)])[0]

    def wait(self, handles: Iterable[Handle], on_error: str) -> list[Any]:
        self._require_may_wait("run.wait", on_error)
        listed = list(handles) if isinstance(handles, Iterable) else None
        if listed is None or not all(isinstance(handle, Handle) for handle in listed):
            raise FlowError("run.wait takes a list of the handles that run.start gave: run.wait([run.start(a_job)]).")
        return self._children.wait(listed, on_error)

    def spread(self, a_job: Any, queryset: Any, args: Any, size: int, on_error: str) -> list[Any]:
        self._require_may_wait("run.spread", on_error)
        require_count("size", size, 1)
        call, rows = call_of(a_job, "run.spread"), Rows(queryset, "run.spread")
        if len(rows.meta.pk_fields) > 1:
            raise FlowError(f"run.spread needs a primary key of one column, and {rows.meta.label} has a composite one.")
        name = None if call.name is None else name_of(call.name, "a_job.using(name=...)")
        step = self._name_of_spread(call, args)  # It also refuses arguments that do not fit, before anything is stored.

        def choose() -> dict[str, Any]:
            with blame.ours():
                count = rows.count(up_to=size * MOST_CHILDREN + 1)
                self._children.require_room(-(-count // size), LARGER)
                return {"job": call.task.name, "rows": count, "spans": rows.spans(size)}

        spans = self._steps.call(name or step, choose, FlowStep.Kind.SPREAD)["spans"]
        calls: Any = ((name and f"{name[:180]} {number}", (span, *args), {}) for number, span in enumerate(spans, 1))
        handles = self._children.start(call, calls)
        # With no span it still waits, and so notices if changed arguments have made it choose afresh.
        return self._children.wait(handles, on_error) if handles or not name else []

    def _name_of_spread(self, call: Request, args: Any) -> str:
        """Stored spans depend on this exact recipe. They are found under the job's previous names too."""
        arguments = json.dumps(json.loads(call.draft((None, *args), {}).arguments), sort_keys=True)
        digest = uuid5(self._attempt.claim.run_id, f"{tenants.scope()}\0{arguments}").hex[:16]
        policy = registry.policy(call.task.name)
        names = [f"{job} {digest}" for job in (policy.name, *policy.previous_names)]
        return next((name for name in names if name in self._steps.stored), names[0])

    def _require_may_wait(self, caller: str, on_error: str = "raise") -> None:
        fence.require_top_level(self._attempt.claim, caller)
        self._attempt.require_may_wait(caller)
        if on_error not in ("raise", "continue"):
            raise FlowError(f"on_error={on_error!r} must be 'raise' or 'continue'.")


def _work(caller: str, fn: Callable[..., Any], args: Any, kwargs: Any) -> Callable[[], Any]:
    _require_callable(caller, fn)
    return partial(functions.call, fn, *args, **kwargs)


def _require_callable(caller: str, fn: object) -> None:
    if not callable(fn):
        raise FlowError(f"{caller} takes the function and then its arguments, without calling it. This is {type(fn)}.")
