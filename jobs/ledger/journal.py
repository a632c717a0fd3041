"""The operators' log."""

from collections.abc import Sequence
from uuid import UUID

from teei.jobs import db
from teei.jobs.models import Action
from teei.jobs.text import storable

LOG_EACH = """
INSERT INTO teei_jobs_action (at, verb, target, run_id, who, why)
SELECT statement_timestamp(), %(verb)s, %(target)s, unnest(%(runs)s::uuid[]), %(who)s, %(why)s
"""


def log(verb: str, target: str, who: str, why: str, **about: object) -> None:
    Action.objects.create(
        at=db.now(), verb=verb, target=target, who=storable(who, 200), why=storable(why, 1000), **about
    )


def log_each(run_ids: Sequence[UUID], verb: str, who: str, why: str, *, among: int) -> None:
    """For each run's own page. It names no job or task, whose log has one line for them all."""
    db.rows(LOG_EACH, runs=list(run_ids), verb=verb, target=f"One of {among:,} runs", who=who, why=why)
