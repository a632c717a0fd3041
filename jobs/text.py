"""Text on its way into a column, a log line or an error."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


def storable(text: str, limit: int) -> str:
    """PostgreSQL refuses NUL and lone surrogates, and an error message may hold either."""
    text = text.replace("\0", "\\0").encode(errors="backslashreplace").decode()
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[-(limit // 2 - 1) :]}"


def printable(text: str) -> str:
    """A name or a reason is text: it may not move the cursor or colour the terminal."""
    return "".join(c if c.isprintable() else " " for c in text)


def summary(error: BaseException) -> str:
    """An exception in one line."""
    try:
        first_line = str(error).strip().partition("\n")[0]
    except Exception:
        first_line = "(its __str__ raises)"
    return storable(f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__, 500)


def some(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def suggest(typed: str, known: Iterable[str]) -> str:
    """A sentence to append to the refusal of a mistyped name, or nothing."""
    matches = get_close_matches(typed, list(known), n=1)
    return f" Did you mean {matches[0]!r}?" if matches else ""
