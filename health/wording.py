"""Pieces of sentences."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

UNITS = (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1))


def when(instant: datetime | None) -> str:
    if instant is None:
        return "never"
    return f"{instant.astimezone(UTC).isoformat(' ', 'seconds')[:19].removesuffix(':00')} UTC"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def duration(length: float | timedelta | None) -> str:
    if length is None:
        return "—"
    seconds = length.total_seconds() if isinstance(length, timedelta) else length
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 10:
        return f"{seconds:.2g} s"
    parts: list[str] = []
    rest = round(seconds)
    for unit, size in UNITS:
        count, rest = divmod(rest, size)
        if count or parts:
            parts.append(f"{count:,} {unit}" * bool(count))
    return " ".join(parts[:2]).strip()


def listed(names: Iterable[str], most: int = 3) -> str:
    *first, last = map(repr, names)
    if len(first) >= most:
        first, last = first[:most], f"{len(first) + 1 - most:,} more"
    return f"{', '.join(first)} and {last}" if first else last


def one_line(text: str) -> str:
    """A name or an error is text: it may not break a line, move the cursor or colour the terminal."""
    return text if text.isprintable() else " ".join("".join(c if c.isprintable() else " " for c in text).split())


def sentence(clause: str) -> str:
    return one_line(f"{clause[0].upper()}{clause[1:].rstrip().removesuffix('.')}.")
