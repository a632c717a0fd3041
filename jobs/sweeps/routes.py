"""Which rows a sweep visits, and in what order. A route is fixed when the sweep starts, and stored with it."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, Protocol

from teei.jobs import fence
from teei.jobs.ledger.hold import Hold
from teei.jobs.models.sweeps import BadRow, Sweep
from teei.jobs.sweeps.rows import Page
from teei.jobs.sweeps.terms import Terms

#: Rows read at once when they are handed out one by one.
PAGE = 250
#: Seconds for which rows that were read ahead may be handed out.
FRESH_FOR = 1.0
#: How many rows past its limit a keyed sweep looks at, to leave those that are done out of `left_over`.
LOOK_PAST_LIMIT = 5000


@dataclass
class Portion:
    """What one call of the sweep's function is offered: a row or a batch. It has no ids if there is nothing to do."""

    ids: list[str]
    #: Those of them that were in the queryset when it was read.
    rows: Page
    #: Where the route goes on after it.
    position: str | None
    already_done: int = 0
    #: Its rows failed in an earlier attempt.
    again: bool = False
    number: int = 0


#: Ids with the position after each, and the rows among them that are in the queryset.
Stretch = tuple[dict[str, str], Page]


class Route(Protocol):
    def read(self, position: str | None, size: int) -> Stretch: ...

    def left(self, position: str | None, stepped: set[str]) -> int: ...


class ByKey:
    """Every row up to the one that was last at the start. A function that adds rows thus cannot keep it going."""

    def __init__(self, terms: Terms, last: str) -> None:
        self._rows, self._last = terms.rows, last

    def read(self, position: str | None, size: int) -> Stretch:
        page = {} if position == self._last else self._rows.between(position, self._last, size)
        return {id: id for id in page}, page

    def left(self, position: str | None, stepped: set[str]) -> int:
        return self._rows.count_between(position, self._last, but=stepped)


class Chosen:
    """The rows that a limit let in. An arbitrary order cannot be resumed by key, so they are listed at the start."""

    def __init__(self, terms: Terms, chosen: list[str]) -> None:
        self._rows, self._chosen = terms.rows, chosen

    def read(self, position: str | None, size: int) -> Stretch:
        start = int(position or 0)
        ids = self._chosen[start : start + size]
        return {id: str(index) for index, id in enumerate(ids, start + 1)}, self._rows.fetch(ids)

    def left(self, position: str | None, stepped: set[str]) -> int:
        return len(set(self._chosen[int(position or 0) :]) - stepped)


def lay_out(terms: Terms, hold: Hold) -> Sweep:
    """A new sweep with its route, not yet stored."""
    sweep = Sweep(run_id=hold.run_id, name=terms.name, model=terms.rows.meta.label, limit=terms.limit)
    if terms.limit is None:
        last = terms.rows.last_id()
        sweep.route = None if last is None else {"last": last}
    else:
        with fence.transaction(hold):
            chosen, sweep.already_done, sweep.left_over = _choose(terms, terms.limit)
        sweep.route = {"chosen": chosen, "beyond": sweep.left_over} if chosen else None
    sweep.finished = sweep.route is None
    return sweep


def follow(terms: Terms, stored: dict[str, Any]) -> Route:
    return Chosen(terms, stored["chosen"]) if "chosen" in stored else ByKey(terms, stored["last"])


def portions(terms: Terms, route: Route, position: str | None, stepped: set[str]) -> Iterator[Portion]:
    """The rest of a route, less the rows that earlier attempts dealt with beyond its position."""
    size = terms.batch or PAGE
    while True:
        began = time.monotonic()
        places, page = route.read(position, size)
        if not places:
            return
        if stepped:
            page = {id: item for id, item in page.items() if id not in stepped}
        if terms.batch:
            position = next(reversed(places.values()))
            yield Portion(list(page), page, position)
            continue
        known = terms.done_before(page)
        stale_at = _fresh_until(began)
        for handed_out, (id, position) in enumerate(places.items(), 1):
            if id in page and id not in known:
                yield Portion([id], {id: page[id]}, position)
            else:
                yield Portion([], {}, position, already_done=id in known)
            if time.monotonic() > stale_at:
                size = handed_out  # For a slow function, more would only be thrown away again.
                break
        else:
            size = min(2 * size, PAGE)


def second_chances(terms: Terms, sweep: Sweep, attempt: int) -> Iterator[Portion]:
    """The rows that failed in earlier attempts."""
    waiting = BadRow.objects.filter(sweep=sweep, attempt__lt=attempt).order_by("row").values_list("row", flat=True)
    size, rest = terms.batch or 1, waiting
    while ids := list(rest[:size]):
        yield Portion(ids, terms.rows.fetch(ids), sweep.position, again=True)
        rest = waiting.filter(row__gt=ids[-1])


def _fresh_until(read_began: float) -> float:
    # However slow the query, reading again takes no more than a tenth of the time.
    now = time.monotonic()
    return now + max(FRESH_FOR, 10 * (now - read_began))


def _choose(terms: Terms, limit: int) -> tuple[list[str], int, int]:
    """The first rows that are not done yet, how many done rows came before them, and how many rows are left over.

    Were done rows to use up the limit, a keyed sweep whose rows stay in its queryset would never get past them.
    """
    chosen: dict[str, None] = {}
    done_ahead = done_beyond = looked_past = 0
    items = terms.rows.in_order(PAGE)
    for page in _pages(terms, items):
        known = terms.done_before(page)
        for id in page:
            if id in chosen:
                continue
            if len(chosen) == limit:
                looked_past += 1
                done_beyond += id in known
            elif id in known:
                done_ahead += 1
            else:
                chosen[id] = None
        if len(chosen) == limit and (not terms.key or looked_past >= LOOK_PAST_LIMIT):
            items.close()  # type: ignore[attr-defined]
            return list(chosen), done_ahead, max(0, terms.rows.count() - limit - done_ahead - done_beyond)
    return list(chosen), done_ahead, looked_past - done_beyond


def _pages(terms: Terms, items: Iterator[Any]) -> Iterator[Page]:
    while page := {terms.rows.id_of(item): item for item in islice(items, PAGE)}:
        yield page
