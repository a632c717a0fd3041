"""What `CELERY_BEAT_SCHEDULER` names. Celery's loop calls `tick`; everything else is in `jobs.owner`."""

import logging
from typing import Any

from celery import beat

from teei.jobs import conf, db, retention
from teei.jobs.compat import support
from teei.jobs.db import own
from teei.jobs.owner.election import Candidate
from teei.jobs.policies import registry
from teei.jobs.worker import process

logger = logging.getLogger("jobs")


class Scheduler(beat.Scheduler):
    max_interval = 0.5
    #: Once imported, as by sentry-sdk, RedBeat reads this from any scheduler, and logs an error if it is missing.
    lock_key = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._candidate: Candidate | None = None
        self._ticking = False
        super().__init__(*args, **kwargs)

    def setup_schedule(self) -> None:
        """Not called for the second instance, which Celery builds only to print its banner."""
        support.require(self.app)
        db.require_postgresql()
        own.take()
        if not conf.armed():
            logger.warning("JOBS_ARMED arms nothing here, so this beat schedules nothing. To arm it, set it to ['*'].")
        elif conf.deployment() != conf.owner():
            logger.error(
                "This beat refuses to schedule: it is in deployment %r, and JOBS_OWNER is %r.",
                *(conf.deployment(), conf.owner()),
            )
        if conf.armed():
            registry.load()
            self._candidate = Candidate(self.app, process.name(), retention.enqueue_if_due)
            if conf.deployment() == conf.owner():
                self._candidate.lookout.start()

    def tick(self, *args: Any, **kwargs: Any) -> float:
        if not self._candidate:
            return 5
        self._ticking = True
        try:
            return self._candidate.tick()
        finally:
            self._ticking = False

    def sync(self) -> None:
        """Nothing is kept in memory to be saved."""

    def close(self) -> None:
        # The SIGTERM handler calls this, perhaps inside a transaction. Celery calls it again once that has unwound.
        if self._candidate and not self._ticking:
            candidate, self._candidate = self._candidate, None
            candidate.withdraw()

    @property
    def info(self) -> str:
        return f"    . deployment -> {conf.deployment()} (armed: {', '.join(conf.armed() or ['nothing'])})"
