"""What a job may raise to steer its run, and what the engine raises."""

from datetime import timedelta


class GiveUp(Exception):
    """Fail the run now: another attempt would end the same way."""


class RetryLater(Exception):
    """Fail this attempt, and wait at least `after` before the next."""

    def __init__(self, message: str = "", after: float | timedelta | None = None) -> None:
        super().__init__(message)
        self.after = after.total_seconds() if isinstance(after, timedelta) else after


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
