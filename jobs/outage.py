"""Keeps the log short while a server is away."""

import logging
import time

from teei.jobs.text import summary

logger = logging.getLogger("jobs")

REPEAT_EVERY = 60


class Outage:
    """Logs when something stops working, once a minute while it lasts, and when it works again."""

    def __init__(self, activity: str) -> None:
        self.activity = activity
        self.error = ""
        self._logged_at = 0.0

    def failed(self, error: Exception, *, expected: bool = True) -> None:
        if not self.error or time.monotonic() - self._logged_at > REPEAT_EVERY:
            self._logged_at = time.monotonic()
            logger.log(
                logging.WARNING if expected else logging.ERROR,
                "Cannot %s, and will keep trying: %s",
                self.activity,
                summary(error),
                exc_info=None if expected else error,
            )
        self.error = summary(error)

    def ended(self) -> None:
        if self.error:
            logger.warning("Able to %s again.", self.activity)
            self.error = ""
