"""What a job may raise to steer its run, and what the engine raises."""

import math
from collections.abc import Sequence
from datetime import timedelta
from uuid import UUID

#: Anything longer is a mistake, such as a timestamp in place of a wait.
LONGEST_WAIT = 1e9


def _seconds(after: float | timedelta) -> float:
    try:
        seconds = after.total_seconds() if isinstance(after, timedelta) else float(after)
    except (TypeError, ValueError, OverflowError):
        seconds = math.nan
    if not seconds < LONGEST_WAIT:
        raise ValueError(f"after={after!r} must be a timedelta or a number of seconds, under 30 years.")
    return seconds


class GiveUp(Exception):
    """Fail the run now: another attempt would end the same way."""


class RetryLater(Exception):
    """Fail this attempt, and wait at least `after` before the next."""

    after: float | None = None

    def __init__(self, message: str = "", after: float | timedelta | None = None) -> None:
        super().__init__(message)
        if after is not None:
            self.after = _seconds(after)


class NotDispatched(RetryLater):
    """The work belongs to another service, which never said that it ran."""


class Snooze(Exception):
    """Start again from the top after this long. It spends no attempt."""

    def __init__(self, after: float | timedelta) -> None:
        super().__init__(after)
        self.after = max(0.0, _seconds(after))


class ChildFailed(GiveUp):
    """A child that the run waited for ended badly. Unless it is caught, the run fails with no further attempt."""


class FlowError(GiveUp):
    """A flow is written in a way that cannot work. The message says what to change."""


class Refused(Exception):
    """An operation that cannot be done as asked. The message is written for the person who asked."""


class AttemptLost(Exception):
    """What Celery, or the caller of a job, sees when the attempt was cancelled, taken over or out of time."""


# These pass through a job's own `except Exception`, which must not keep the attempt going.


class Fenced(BaseException):
    """This attempt no longer holds its run."""


class OutOfBudget(BaseException):
    """Stop here; the same run starts again from its top."""


class Stopped(OutOfBudget):
    """Stop here, for good: somebody has asked the run to."""


class Waiting(BaseException):
    """The run gives up its worker: for that many seconds, or until those children have ended."""

    def __init__(self, kind: str, reason: str, seconds: float = LONGEST_WAIT, children: Sequence[UUID] = ()) -> None:
        super().__init__(reason)
        self.kind, self.reason, self.seconds, self.children = kind, reason, seconds, children
