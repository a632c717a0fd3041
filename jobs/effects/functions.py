"""An effect is done when its function returns. One that only promises to do it must not take a key."""

import inspect
from collections.abc import Callable
from typing import Any


def is_lazy(function: object) -> bool:
    kinds = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    return any(is_kind(function) for is_kind in kinds)


def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A lambda or a wrapper can hide an async function until it has been called."""
    return require_done(function, function(*args, **kwargs))


def require_done(function: Callable[..., Any], result: Any) -> Any:
    if inspect.iscoroutine(result):
        result.close()
    elif not (inspect.isasyncgen(result) or (inspect.isgenerator(result) and is_lazy(function))):
        return result
    raise TypeError(
        f"{getattr(function, '__qualname__', 'The function')} is async or a generator, so calling it did no work. "
        "Pass an ordinary function: only run.acall awaits one, since a transaction cannot span an await."
    )
