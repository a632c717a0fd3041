"""Lets the caller of an inline run see its sweeps move."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol


class Watcher(Protocol):
    def begin(self, name: str, passed: int, total: int) -> None: ...

    def advance(self, rows: int) -> None: ...

    def end(self) -> None: ...


watcher: ContextVar[Watcher | None] = ContextVar("teei_sweep_watcher", default=None)


@contextmanager
def watched_by(someone: Watcher | None) -> Iterator[None]:
    token = watcher.set(someone)
    try:
        yield
    finally:
        watcher.reset(token)
