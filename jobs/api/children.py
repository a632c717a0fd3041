"""`run.start` and `run.wait`: each turn of a parent finds its children again, by name or by job and arguments."""

import json
import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any
from uuid import UUID, uuid5

from teei.jobs.api.drafts import Request
from teei.jobs.api.handle import Handle
from teei.jobs.db import tenants
from teei.jobs.delivery import context
from teei.jobs.delivery.sending import send_on_commit
from teei.jobs.effects import blame, fence, witness
from teei.jobs.effects.steps import name_of
from teei.jobs.effects.sweeps.sweeper import Turn
from teei.jobs.errors import ChildFailed, FlowError, OutOfBudget, Waiting
from teei.jobs.ledger import children as ledger
from teei.jobs.ledger.children import Ending, Stored
from teei.jobs.ledger.finish import finish_waiting
from teei.jobs.ledger.open import Draft, open_runs, reopen
from teei.jobs.ledger.summaries import summarise
from teei.jobs.models import Child, Run, RunOutcome, Skip
from teei.jobs.policies import registry
from teei.jobs.policies.policy import Policy
from teei.jobs.worker.attempt import Attempt

#: Every turn reads them all, and a wait holds their results.
MOST_CHILDREN = 25_000
DEEPEST = 32
BATCH = 500
#: A worker that is busy tops its own queue up, so a loop of starts need not ask for each to be sent.
SEND_EVERY = 0.05
DEGRADED = "Children of "

LINK = """
WITH held AS MATERIALIZED (
    SELECT WHERE teei_jobs_fence_v1(%(run)s, %(fence)s::int, %(checks_deadline)s, %(is_new)s)
), linked AS (
    INSERT INTO teei_jobs_child (run_id, parent_id, number, depth, slot, name, digest, waits_before, fence)
    SELECT id, %(run)s, number, %(depth)s, %(slot)s, name, digest, waits_before, %(fence)s
    FROM held,
        json_to_recordset(%(children)s::json) AS new (id uuid, name text, digest uuid, number int, waits_before int)
) SELECT 1 FROM held"""


@dataclass(frozen=True)
class New:
    """A child that is not stored yet."""

    child: Stored
    call: Request
    draft: Draft


def call_of(a_job: Any, caller: str) -> Request:
    call = a_job if isinstance(a_job, Request) else Request(a_job)
    if not registry.is_job(call.task):
        raise FlowError(f"{caller} takes a job, or a_job.using(...), without calling it. This is {a_job!r}.")
    if call.key is not None or call.debounce is not None:
        raise FlowError(
            f"{caller} takes no key or debounce: a child belongs to this run alone. Name it with using(name=...)."
        )
    return call


class Children:
    """Those of one run, as one attempt sees them."""

    def __init__(self, attempt: Attempt, turn: Turn) -> None:
        self._attempt, self._claim, self._turn = attempt, attempt.claim, turn
        #: Those that this turn has started: each one's job and arguments, by its id.
        self._started: dict[UUID, tuple[str, UUID]] = {}
        self._new: list[New] = []
        self._to_reopen: list[UUID] = []
        self._unsent: set[Policy] = set()
        self._sent_at = -math.inf
        self._waits = 0
        attempt.loose_ends.append(self._tie_up)
        attempt.clear_degraded(DEGRADED)  # An earlier turn's verdict, which came along with the run.

        with blame.ours():
            stored = ledger.stored(self._claim.run_id) if self._claim.fence > 1 else []
        self._known = {_identity(child.job, child.name, child.digest): child for child in stored}
        self._count = stored[-1].number if stored else 0
        #: The unnamed ones that an earlier turn started, and this one has yet to.
        self._missing = {child.id: child for child in stored if not child.name}
        self._unnamed = set(self._missing)

    def start(self, call: Request, calls: Iterable[tuple[Any, Any, Any]]) -> list[Handle]:
        """Each of `calls` is a name or None, args and kwargs."""
        fence.require_top_level(self._claim, "run.start")
        handles, rest = [], iter(calls)
        while batch := list(islice(rest, BATCH)):
            handles += [self._find_or_draft(call, *each) for each in batch]
            if (self._new or self._to_reopen) and self._turn.is_over:
                raise OutOfBudget
            self._reopen()
            # While some are missing, a new one may be a look-alike: one of those, with changed arguments.
            if not self._missing:
                self._store()
            if time.monotonic() - self._sent_at >= SEND_EVERY:
                self._send()
        return handles

    def require_room(self, more: int, advice: str) -> None:
        if self._count + more > MOST_CHILDREN:
            raise FlowError(f"A run may have {MOST_CHILDREN:,} children, and {self._claim.job} wants more. {advice}")
        if self._claim.depth >= DEEPEST:
            raise FlowError(f"Children may be {DEEPEST} deep. To go on and on, let {self._claim.job} enqueue the next.")

    def wait(self, handles: Sequence[Handle], on_error: str) -> list[Any]:
        ids = [handle.id for handle in handles]
        if strangers := [id for id in ids if id not in self._started]:
            raise FlowError(
                f"run.wait was given run {strangers[0]}, which is not a child that this run has started. Get its "
                "handle from run.start(a_job, ...): what is enqueued cannot be waited for."
            )
        # Waits for named children are not counted, so that a deploy may add or remove one.
        if not ids or not self._unnamed.isdisjoint(ids):
            self._require_started(child for child in self._missing.values() if child.waits_before <= self._waits)
            self._waits += 1
        self._tie_up()
        with blame.ours():
            ended = ledger.endings(ids)
        if live := [id for id, ending in ended.items() if not ending.outcome]:
            raise Waiting("children", f"It waits for {len(live):,} of {_some(len(ended))}.", children=live)
        self._judge(list(map(ended.__getitem__, dict.fromkeys(ids))), on_error)
        return [None if ended[id].is_bad else json.loads(ended[id].result_json or "null") for id in ids]

    def _find_or_draft(self, call: Request, name: Any, args: Any, kwargs: Any) -> Handle:
        draft = call.draft(args, kwargs)
        job, name = draft.policy.name, "" if name is None else name_of(name, "a_job.using(name=...)")
        # Stored children depend on this exact recipe: it can never change.
        arguments = json.dumps(json.loads(draft.arguments), sort_keys=True, separators=(",", ":"))
        its_arguments, its_name = (uuid5(self._claim.run_id, f"{tenants.scope()}\0{it}") for it in (arguments, name))
        digest = its_name if name else its_arguments
        child = known = self._known.get(identity := _identity(job, name, digest))
        if not child:
            self.require_room(1, "Give each child more to do, as run.spread does.")
            self._count += 1
            child = self._known[identity] = Stored(draft.id, job, name, digest, self._count, self._waits)
            self._new.append(New(child, call, draft))
        elif child.to_reopen and child.id not in self._started:
            self._to_reopen.append(child.id)
        if self._started.setdefault(child.id, (job, its_arguments)) != (job, its_arguments):
            raise FlowError(f"The name {name!r} is used for two different children. Give each a name of its own.")
        if not name:
            self._unnamed.add(child.id)
            self._missing.pop(child.id, None)
        return Handle(child.id, created=not known)

    def _tie_up(self) -> None:
        """Before it waits or ends."""
        held_back = {new.child.job for new in self._new if not new.child.name}
        if held_back:
            self._require_started(c for c in self._missing.values() if registry.policy(c.job).name in held_back)
        self._store()
        self._send()

    def _require_started(self, missing: Iterable[Stored]) -> None:
        if child := next(iter(missing), None):
            self._new.clear()
            raise FlowError(
                f"An earlier turn of this run started {child.job} as run {child.id}, and this turn has not: the "
                "arguments of run.start have changed. A flow starts again from its top, so they must come out the same "
                "each time. Work them out in a run.step, or identify the child with a_job.using(name=...)."
            )

    def _store(self) -> None:
        claim = self._claim
        while batch := self._new[:BATCH]:
            declined = [new.draft for new in batch if not self._pass_hooks(new)]
            links = json.dumps([vars(new.child) for new in batch], default=str)
            where: dict[str, Any] = {"depth": claim.depth + 1, "slot": claim.parents_slot or claim.slot}
            with blame.ours(), fence.entered(claim, LINK, is_new=True, children=links, **where):
                with witness.present.writing():
                    open_runs([new.draft for new in batch])
                for draft in declined:
                    finish_waiting(draft.id, RunOutcome.SKIPPED, f"{Skip.DECLINED.label}.", Skip.DECLINED)
            del self._new[:BATCH]
            self._unsent.update(new.draft.policy for new in batch)
            self._turn.moved = True

    def _pass_hooks(self, new: New) -> bool:
        draft = new.draft
        draft.zone, draft.is_child = self._claim.zone, True
        if draft.taken or draft.context:  # Eager mode has no hooks, and they run once even if storing it failed.
            return True
        if not new.call.pass_hooks(draft, *json.loads(draft.arguments)):
            draft.taken = True
            return False
        if self._heritage:
            draft.context, draft.queue, draft.options = context.inherited(draft, self._heritage)
        return True

    @cached_property
    def _heritage(self) -> dict[str, Any]:
        return context.heritage(self._claim.context)

    def _reopen(self) -> None:
        if not self._to_reopen:
            return
        with blame.ours(), fence.transaction(self._claim, is_new=True), witness.present.writing():
            # An operator may have retried one of them meanwhile.
            found = Run.objects.filter(pk__in=self._to_reopen, as_child__redo=True).exclude(outcome=None).order_by("pk")
            runs = list(found.defer("arguments").select_for_update(no_key=True, of=["self"]))
            runs = [run for run in runs if _may_be_redone(run)]
            reopen(runs)
            summarise((None, run.job) for run in runs)
            Child.objects.filter(pk__in=self._to_reopen).update(redo=False, fence=self._claim.fence)
        self._to_reopen = []
        self._unsent.update(registry.policy(run.job) for run in runs)
        self._turn.moved = True

    def _send(self) -> None:
        while self._unsent:
            send_on_commit(self._unsent.pop(), most=BATCH)
            self._sent_at = time.monotonic()

    def _judge(self, endings: list[Ending], on_error: str) -> None:
        bad = [ending for ending in endings if ending.is_bad]
        if bad and on_error == "raise":
            raise ChildFailed(f"{len(bad):,} of {_some(len(endings))} ended badly: {_describe(bad[0])}")
        if flawed := bad or [ending for ending in endings if ending.outcome == RunOutcome.DEGRADED]:
            how = "badly" if bad else "degraded"
            self._attempt.degrade(f"{DEGRADED}this run ended {how}: {len(flawed):,}, such as {_describe(flawed[0])}")


def _identity(job: str, name: str, digest: UUID) -> tuple[str, UUID]:
    return "" if name else registry.policy(job).name, digest


def _may_be_redone(run: Run) -> bool:
    """It may have been live at the retry, and have ended since."""
    has_had_its_chance = run.started_at and run.outcome != RunOutcome.FAILED and registry.policy(run.job).at_most_once
    is_whole = run.outcome == RunOutcome.SUCCEEDED and (run.result_json or not run.completed_at)
    return not (has_had_its_chance or is_whole or run.outcome == RunOutcome.UNCERTAIN)


def _some(children: int) -> str:
    return "1 child" if children == 1 else f"{children:,} children"


def _describe(ending: Ending) -> str:
    return f"run {ending.id} of {ending.job} ({ending.outcome}). {ending.reason.partition(chr(10))[0]}".strip()
