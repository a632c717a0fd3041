"""The progress bar of a flow that `jobs run` follows. A thread draws it, as the caller may be busy with a child."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any
from uuid import UUID

from django.db import Error

from teei.jobs import db
from teei.jobs.cli import common
from teei.jobs.db import own
from teei.jobs.reports import flows, live
from teei.jobs.text import printable

DRAW_EVERY = 0.25
#: How much of the time may go to reading a large flow.
SHARE = 0.1
COUNTED = "{l_bar}{bar}| {n_fmt}/{total_fmt}{unit} [{elapsed}<{remaining}{postfix}]"
UNCOUNTED = "{desc}: {n_fmt}{unit} [{elapsed}{postfix}]"


@contextmanager
def shown_on(stream: IO[str], run_id: UUID, title: str) -> Iterator[None]:
    if not stream.isatty():
        yield
        return
    over = threading.Event()
    thread = threading.Thread(target=_draw_until, args=(over, stream, run_id, title), daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join(5)


def _draw_until(over: threading.Event, stream: IO[str], run_id: UUID, title: str) -> None:
    from tqdm import tqdm

    own.take()
    bar: Any = None
    pause, is_last = DRAW_EVERY, False
    while not is_last:
        is_last, began = over.wait(pause), time.monotonic()
        with suppress(Error):  # The run says so, if it is troubled too.
            if figures := _read(run_id):
                bar = tqdm(desc=title, file=stream, bar_format=UNCOUNTED) if bar is None else bar
                bar.n, bar.total, bar.unit, doing = figures
                bar.bar_format = COUNTED if bar.total else UNCOUNTED
                bar.set_postfix_str(printable(doing))
        pause = max(DRAW_EVERY, (time.monotonic() - began) / SHARE)
    if bar is not None:
        bar.close()
    db.disconnect()


def _read(run_id: UUID) -> tuple[float, float | None, str, str] | None:
    """How much is done, of how much, of what, and what it is at. None if it is no flow, and reports nothing."""
    now = db.now()
    flow = flows.of_run(run_id, live.of([run_id], now).get(run_id), now)
    at = next((line for line in flow.lines if line.holds_it_up and not line.run_id), None)
    doing = "" if not at else f"{at.name}, until {common.when(at.until)}" if at.until else at.name
    for progress in filter(None, (flow.childrens_progress, flow.progress)):
        if progress.total or not flow.children:
            total = progress.total and round(max(progress.done, progress.total))
            return round(progress.done), total, f" {printable(progress.text)}".rstrip(), doing
    if flow.children:
        return flow.ended, flow.children, " children", doing
    steps = sum(line.states.total() or line.state == "succeeded" for line in flow.lines)
    return (steps, None, " steps", doing) if flow.lines else None
