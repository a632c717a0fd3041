"""A job that was paused under its old name stays paused. Importing this connects the receiver."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from celery import signals

from teei.jobs import conf, db
from teei.jobs.db import own
from teei.jobs.effects import keys
from teei.jobs.operations import job_pauses
from teei.jobs.policies import registry
from teei.jobs.policies.policy import Policy


@signals.beat_init.connect
@signals.worker_init.connect
def follow_renames(**_: Any) -> None:
    """Only the new code knows that two names are one job, so it tells the database before it starts any run."""
    if not conf.armed() or db.unfit():
        return
    if renamed := [policy for policy in map(registry.policy, registry.jobs()) if policy.previous_names]:
        with ThreadPoolExecutor(1) as aside:  # A worker is about to fork, and its own thread must have no connection.
            aside.submit(_follow, renamed).result()


def _follow(renamed: list[Policy]) -> None:
    own.take()
    try:
        for policy in renamed:
            job_pauses.follow_rename(policy)
            keys.follow_rename(policy)  # Or a search would miss the older runs until the job has run again.
    finally:
        db.connection().close()
