"""`a_job.enqueue_many(...)`: runs that are stored a thousand to a statement, in one transaction."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from django.utils.asyncio import async_unsafe

from teei.jobs import db
from teei.jobs.api import here
from teei.jobs.api.drafts import Request, check_signature, frozen
from teei.jobs.api.handle import Handle
from teei.jobs.delivery import context
from teei.jobs.delivery.sending import BATCH as MOST_SENT
from teei.jobs.delivery.sending import send_on_commit
from teei.jobs.effects import keys, witness
from teei.jobs.ledger.finish import finish_waiting
from teei.jobs.ledger.open import Draft, open_alike, open_runs
from teei.jobs.models import RunOutcome, Skip
from teei.jobs.models.runs import run_id
from teei.jobs.policies import registry
from teei.jobs.text import storable
from teei.jobs.worker.attempt import current

BATCH = 1000


class Each(NamedTuple):
    args: Any
    arguments: str
    digest: str | None
    key: str | None


@async_unsafe("In async code, write `await sync_to_async(a_job.enqueue_many)(...)`.")
def checked(request: Request, calls: Iterable[Any], key: Callable[..., Any] | None) -> Iterator[Each]:
    if parent := current.get():
        parent.require_own_thread("a_job.enqueue_many")
    if not (request.key is request.debounce is request.name is None and (key is None or callable(key))):
        raise TypeError(
            "enqueue_many takes no key, debounce or name that all its runs would share. Give it a function of their "
            "arguments: enqueue_many(calls, key=lambda pk: pk)."
        )
    return _checked(request, calls, key)


def store(request: Request, calls: Iterator[Each]) -> list[Handle]:
    db.require_postgresql()
    handles, parent = [], current.get()
    model: Draft | None = None
    with parent.transaction() if parent and not parent.in_transaction else nullcontext(), db.atomic():
        while batch := list(islice(calls, BATCH)):
            if not model:
                model = request.draft(batch[0].args, {})
                keys.follow_rename(model.policy)
                # Hooks that can tell one run from another must see each.
                if are_alike := not (model.taken or context.leaves_a_trace(model.policy)):
                    request.pass_hooks(model, batch[0].args, {})
            handles += _store_alike(model, batch) if are_alike else _store_each(request, model, batch)
    if model and model.taken:
        for handle in filter(lambda handle: handle.created, handles):
            here.run(request.task, handle.id)
    elif model and not request.run_after:
        send_on_commit(model.policy, enqueued_on=model.queue, most=MOST_SENT)
    return handles


def _checked(request: Request, calls: Iterable[Any], key: Callable[..., Any] | None) -> Iterator[Each]:
    policy, fitting = registry.policy(request.task.name), set()
    for number, args in enumerate(calls, 1):
        try:
            if not isinstance(args, tuple | list):
                raise TypeError(
                    f"enqueue_many takes a tuple of arguments for each run, such as (pk,), not {type(args)}."
                )
            if len(args) not in fitting:
                check_signature(request.task, args, {})
                fitting.add(len(args))
            arguments, spelled = frozen(policy, args, {}), key and keys.text(key(*args))
        except Exception as error:
            error.add_note(f"That was call {number:,} of enqueue_many, which has stored nothing.")
            raise
        yield Each(args, arguments, spelled and keys.enqueued(spelled), spelled and storable(spelled, 300))


def _store_alike(model: Draft, batch: list[Each]) -> list[Handle]:
    ids = [run_id() for _ in batch]
    runs = [
        {"id": id.hex, "arguments": each.arguments, "digest": each.digest, "key": each.key}
        for id, each in zip(ids, batch, strict=True)
    ]
    with witness.present.writing("enqueue", [each.digest for each in batch if each.digest]):
        refused = open_alike(model, runs)
    return _handles(model, batch, [None if id in refused else id for id in ids] if refused else ids)


def _store_each(request: Request, model: Draft, batch: list[Each]) -> list[Handle]:
    """The hooks must not hear of a run that will not be, so keys are looked up before they are taken."""
    digests = [each.digest for each in batch if each.digest]
    taken = set(keys.known(model.policy.name, digests)) if digests else set()
    drafts: list[Draft | None] = []
    for each in batch:
        if each.digest in taken:
            drafts.append(None)
            continue
        drafts.append(draft := replace(model, id=run_id(), arguments=each.arguments, digest=each.digest, key=each.key))
        if not (model.taken or request.pass_hooks(draft, each.args, {})):
            draft.taken, draft.digest = True, None  # It keeps no key, so that the caller may ask again.
        if draft.digest:
            taken.add(draft.digest)
    with witness.present.writing("enqueue", digests):
        opened = open_runs(list(filter(None, drafts)))
    for draft in filter(None, drafts):
        if draft.taken and not model.taken:
            finish_waiting(draft.id, RunOutcome.SKIPPED, f"{Skip.DECLINED.label}.", Skip.DECLINED)
        model.queue = draft.queue
    return _handles(model, batch, [draft.id if draft and draft.id in opened else None for draft in drafts])


def _handles(model: Draft, batch: list[Each], ids: list[Any]) -> list[Handle]:
    """An id is None where another run has the key."""
    repeated = [each.digest for each, id in zip(batch, ids, strict=True) if each.digest and not id]
    holders = keys.known(model.policy.name, repeated) if repeated else {}
    return [
        Handle(id) if id else Handle(holders[each.digest or ""], created=False)
        for each, id in zip(batch, ids, strict=True)
    ]
