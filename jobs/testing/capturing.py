"""`capture`: what would have been enqueued, with no query and no broker."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from typing import Any, overload
from unittest import mock
from uuid import UUID

from django.db import connections
from kombu.utils.json import loads

from teei.jobs import conf, db
from teei.jobs.api.drafts import Request
from teei.jobs.api.enqueuing import Call
from teei.jobs.api.handle import Handle
from teei.jobs.api.many import Each
from teei.jobs.effects import keys
from teei.jobs.ledger.open import Draft


@dataclass(frozen=True)
class Captured:
    job: str
    args: list[Any]
    kwargs: dict[str, Any]
    #: Those that were given to `using` or `apply_async`.
    options: dict[str, Any]
    id: UUID = field(repr=False)


class Entry:
    """A call, and the fate of the transaction that it was made in."""

    def __init__(self, call: Captured) -> None:
        self.call = call
        self._pending_on: Any = None
        if conf.database() in connections and db.connection().in_atomic_block:
            self._pending_on = db.connection()
            self._pending_on.on_commit(self._commit)

    def _commit(self) -> None:
        self._pending_on = None

    @property
    def stands(self) -> bool:
        """Django forgets the callbacks of a transaction or a savepoint that is rolled back."""
        return not self._pending_on or any(hook[1] == self._commit for hook in self._pending_on.run_on_commit)


class Calls(Sequence[Captured]):
    """It reads, and compares, as a list."""

    def __init__(self) -> None:
        self._entries: list[Entry] = []
        self._keyed: dict[tuple[str, str], Entry] = {}

    def record(self, request: Request, draft: Draft) -> Handle:
        return self._record(request, draft, None if request.key is None else keys.enqueued(request.key), {})

    def record_many(self, request: Request, calls: Iterable[Each]) -> list[Handle]:
        drafts = [(request.draft(each.args, {}), each) for each in calls]  # All or none.
        return [
            self._record(request, draft, each.digest, {"key": each.key} if each.key else {}) for draft, each in drafts
        ]

    def _record(self, request: Request, draft: Draft, digest: str | None, more: dict[str, Any]) -> Handle:
        key = (draft.policy.name, digest) if digest else None
        if key and (holder := self._keyed.get(key)) and holder.stands:
            return Handle(holder.call.id, created=False)
        args, kwargs = loads(draft.arguments)
        entry = Entry(Captured(draft.policy.name, args, kwargs, _options(request) | more, draft.id))
        self._entries.append(entry)
        if key:
            self._keyed[key] = entry
        return Handle(draft.id)

    def __iter__(self) -> Iterator[Captured]:
        return (entry.call for entry in self._entries if entry.stands)

    def __len__(self) -> int:
        return sum(entry.stands for entry in self._entries)

    @overload
    def __getitem__(self, index: int) -> Captured: ...

    @overload
    def __getitem__(self, index: slice) -> list[Captured]: ...

    def __getitem__(self, index: int | slice) -> Captured | list[Captured]:
        return list(self)[index]

    def __eq__(self, other: object) -> bool:
        return list(self) == other

    def __repr__(self) -> str:
        return repr(list(self))


@contextmanager
def capture() -> Iterator[Calls]:
    """Record each enqueue in this process, and store nothing. Each has `job`, `args`, `kwargs`, `options` and `id`."""
    calls = Calls()
    with mock.patch.multiple(
        Call,
        is_eager=False,
        _store=lambda request, draft, *_: calls.record(request, draft),
        _store_many=lambda request, many: calls.record_many(request, many),
    ):
        yield calls


def _options(request: Request) -> dict[str, Any]:
    """Any public field of a request is an option."""
    public = [each for each in fields(request) if each.name != "task" and not each.name.startswith("_")]
    given = {each.name: value for each in public if (value := getattr(request, each.name)) != each.default}
    return request._options | given | ({} if request._max_late is None else {"max_late": request._max_late})
