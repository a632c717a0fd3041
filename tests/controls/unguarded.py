"""The guards of these tests. A worker goes without those in `WITHOUT_CONTROLS`, and without others when it is told."""

from contextlib import ExitStack, nullcontext

from celery.worker.control import control_command
from django.conf import settings

from teei.jobs.worker.heartbeat import heartbeat
from tests.support.unguarded import REMOVALS, replaced, without

REMOVALS["hearing a revoke"] = replaced("worker.celery.hooks.notice_revoke", lambda *_: None)
REMOVALS["interrupting"] = replaced("worker.interruption.Interruption.request", lambda _: None)
REMOVALS["a real thread"] = replaced("compat.green.is_on", lambda: False)
REMOVALS["waking the loop"] = replaced("compat.green.let_greenlets_wake", lambda _: None)
REMOVALS["ending the hub"] = replaced("compat.green._end_greenlet", lambda _: None)
REMOVALS["keeping an unread claim"] = replaced("worker.attempting._keeping_unread", lambda *_: nullcontext())

_for_good = ExitStack()
_for_good.enter_context(without(*getattr(settings, "WITHOUT_CONTROLS", ())))


@control_command()
def go_without(state, guard):
    """In the main process, which saves a negative control the start of a worker."""
    _for_good.enter_context(without(guard))
    return True


@control_command()
def is_beating(state):
    return heartbeat._beating
