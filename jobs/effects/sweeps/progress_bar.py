"""The progress bar of a sweep that a person runs at a terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import IO, Any

_terminal: ContextVar[IO[str] | None] = ContextVar("teei_terminal", default=None)


@contextmanager
def shown_on(stream: IO[str] | None) -> Iterator[None]:
    token = _terminal.set(stream if stream and stream.isatty() else None)
    try:
        yield
    finally:
        _terminal.reset(token)


@contextmanager
def drawn(title: str, passed: int, count_the_rest: Callable[[], int]) -> Iterator[Callable[[int], Any]]:
    """Yields a function that moves the bar on. With nobody looking, no query is spent on counting."""
    if (terminal := _terminal.get()) is None:
        yield lambda rows: None
        return
    from tqdm import tqdm  # Every worker imports this module, and none draws.

    with tqdm(desc=title, initial=passed, total=passed + count_the_rest(), unit=" rows", file=terminal) as bar:
        yield bar.update
