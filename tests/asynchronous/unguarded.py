"""The guards of async jobs."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

from django.db import connections

from tests.support.unguarded import REMOVALS, replaced


def _pass_everything_on(_, errand):
    """As asgiref's own executor does."""
    if errand.set_running_or_notify_cancel():
        try:
            errand.set_result(errand.work())
        except BaseException as error:
            errand.set_exception(error)


async def _nothing(_):
    pass


def _to_a_new_thread(_, *work):
    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(*work)
        pool.submit(connections.close_all)
    return done


REMOVALS["keeping endings out of the loop"] = replaced("worker.errands.Errands._do", _pass_everything_on)
REMOVALS["the attempt's own thread"] = replaced("worker.errands.Errands.submit", _to_a_new_thread)
REMOVALS["letting calls finish"] = replaced("worker.loop.Loop.in_a_call", lambda _: nullcontext())
REMOVALS["requiring awaits"] = replaced("worker.loop.Loop._require_finished", _nothing)
REMOVALS["unwrapping"] = replaced("worker.loop.as_a_jobs", lambda error: error)
REMOVALS["refusing other threads"] = replaced("worker.attempt.Attempt.require_own_thread", lambda *_: None)
