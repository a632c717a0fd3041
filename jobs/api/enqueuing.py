"""`a_job.enqueue(...)`: a run stored in the caller's transaction."""

from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, ParamSpec
from uuid import UUID

from asgiref.sync import sync_to_async

from teei.jobs import db
from teei.jobs.api import here, many
from teei.jobs.api.drafts import Request
from teei.jobs.api.handle import Handle
from teei.jobs.delivery import context
from teei.jobs.delivery.sending import send_on_commit
from teei.jobs.effects import keys, witness
from teei.jobs.ledger.finish import finish_waiting
from teei.jobs.ledger.open import Draft, open_debounced, open_runs
from teei.jobs.models import RunOutcome, Skip
from teei.jobs.policies.tracing_headers import untraced
from teei.jobs.text import storable
from teei.jobs.worker.attempt import current

P = ParamSpec("P")


@dataclass(frozen=True)
class Call(Request, Generic[P]):
    """What `a_job.using(...)` gives."""

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle:
        """Store a run in the caller's transaction."""
        if self.name is not None:
            raise TypeError("name= identifies a child, for run.start. To enqueue a run only once, give it a key=.")
        if self.key is not None and self.debounce is not None:
            raise TypeError("key= keeps the first call and debounce= keeps the last, so they cannot go together.")
        return self._store(self.draft(args, kwargs), args, kwargs)

    def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, Handle]:
        """Store a run from async code, where no transaction is open: it commits alone."""
        work, parent = partial(sync_to_async(self.enqueue), *args, **kwargs), current.get()
        return parent.loop.owe("aenqueue", work) if parent and parent.loop else work()

    def enqueue_many(self, calls: Iterable[Sequence[Any]], key: Callable[..., keys.Key] | None = None) -> list[Handle]:
        """Store a run for each tuple of arguments, all or none. `key` is called with each run's arguments."""
        return self._store_many(many.checked(self, calls, key))

    # `testing.capture` takes the place of these two. So each check of a call comes before them, and each query in them.

    def _store_many(self, calls: Iterator[many.Each]) -> list[Handle]:
        return many.store(self, calls)

    def _store(self, draft: Draft, args: Any, kwargs: Any) -> Handle:
        db.require_postgresql()
        eager = draft.taken
        if self.key is not None:
            draft.digest, draft.key = keys.enqueued(self.key), storable(keys.text(self.key), 300)
            keys.follow_rename(draft.policy)

        # Enqueuing is an effect like any other, so an attempt that has lost its run cannot do it.
        parent = current.get()
        with parent.transaction() if parent and not parent.in_transaction else nullcontext():
            # The hooks must not hear of a run that will not be, so the key is looked up before it is taken.
            holder = _holder(draft) if draft.digest and context.leaves_a_trace(draft.policy) else None
            declined = not (holder or eager or self.pass_hooks(draft, args, kwargs))
            if declined:  # It keeps no key, so that the caller may ask again.
                draft.taken, draft.digest = True, None
            with witness.present.writing("enqueue", [draft.digest] if draft.digest else []):
                if self.debounce is not None and not draft.taken:
                    opened = (holder := _debounce(draft, self.debounce)) == draft.id
                else:
                    opened = bool(not holder and open_runs([draft]))
            if not opened:
                return Handle(holder or _holder(draft) or draft.id, created=False)
            if declined:
                finish_waiting(draft.id, RunOutcome.SKIPPED, f"{Skip.DECLINED.label}.", Skip.DECLINED)
                return Handle(draft.id)

        if eager:
            here.run(self.task, draft.id)
        elif not self.run_after:
            send_on_commit(draft.policy, enqueued_on=draft.queue)
        return Handle(draft.id)


def _debounce(draft: Draft, key: keys.Key) -> UUID:
    """Returns the run that now has the draft's arguments."""
    draft.debounce = keys.digest("debounce", (draft.policy.name, untraced(draft.context or "{}"), keys.text(key)))
    draft.max_late = None  # To skip it would lose the last call.
    return open_debounced(draft)


def _holder(draft: Draft) -> UUID | None:
    """The run that has the draft's key."""
    return keys.known(draft.policy.name, [draft.digest]).get(draft.digest) if draft.digest else None
