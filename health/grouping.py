"""Which troubles have one cause: those of one job, with one error."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from hashlib import sha256
from typing import TypeVar

from teei.jobs.reports.snapshot.facts import Subject

T = TypeVar("T")

PREFIX = "shared:"
#: How much of an error is compared.
COMPARED = 300
#: What differs from one periodic task to the next: quoted text, and a word such as an id, a host, a path or an address.
PARTICULARS = re.compile(r"""(?<!\w)'[^']*'|"[^"]*"|(?<!\S)[^\s\d./@]*+(?:\d|[./@]\S)\S*""")


def shared_key(subject: Subject, error: str, cause: str) -> str:
    """A run that is retrying and one that has failed have the same key, if they have the same error."""
    return _key(subject.job, _gist(error) or cause)


def groups(keyed: Iterable[tuple[str, Subject, T]]) -> dict[str, list[T]]:
    """Those whose subjects have company, by their key."""
    found, several = defaultdict(list), set()
    for key, subject, each in keyed:
        if subject.alike or key in found:
            several.add(key)
        found[key].append(each)
    return {key: members for key, members in found.items() if key in several}


def reason(members: Sequence[Subject], example: Subject, its_reason: str) -> str:
    periodic = sum(member.periodic + len(member.alike) for member in members)
    who = f"{periodic:,} of its periodic tasks" + " and its enqueued runs" * any(not each.periodic for each in members)
    return f"{who} have the same trouble. One is {example.name!r}: {its_reason}"


@lru_cache(maxsize=1024)
def _gist(error: str) -> str:
    kind, colon, message = error[:COMPARED].strip().partition("\n")[0].partition(": ")
    if not (colon and kind.replace(".", "_").isidentifier()):
        kind, message = "", kind + colon + message
    return kind + PARTICULARS.sub("#", message)


@lru_cache(maxsize=1024)
def _key(job: str, gist: str) -> str:
    return PREFIX + sha256(f"{job}\n{gist}".encode(errors="replace")).hexdigest()[:16]
