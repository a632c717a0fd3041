"""What a job may raise to steer its run, and what the engine raises."""

import math
from datetime import timedelta

#: Anything longer is a mistake, such as a timestamp in place of a wait.
LONGEST_WAIT = 1e9


class GiveUp(Exception):
    """Fail the run now: another attempt would end the same way."""


class RetryLater(Exception):
    """Fail this attempt, and wait at least `after` before the next."""

    after: float | None = None

    def __init__(self, message: str = "", after: float | timedelta | None = None) -> None:
        super().__init__(message)
        if after is not None:
            try:
                self.after = after.total_seconds() if isinstance(after, timedelta) else float(after)
            except (TypeError, ValueError, OverflowError):
                self.after = math.nan
            if not self.after < LONGEST_WAIT:
                raise ValueError(f"after={after!r} must be a timedelta or a number of seconds, under 30 years.")


class NotDispatched(RetryLater):
    """The work belongs to another service, which never said that it ran."""


class Refused(Exception):
    """An operation that cannot be done as asked. The message is written for the person who asked."""


class AttemptLost(Exception):
    """What Celery, or the caller of a job, sees when the attempt was cancelled, taken over or out of time."""


# These two pass through a job's own `except Exception`, which must not keep the attempt going.


class Fenced(BaseException):
    """This attempt no longer holds its run."""


class OutOfBudget(BaseException):
    """Stop here; the same run starts again from its top."""
