"""Ticks from a stock beat. Beside an owner they would double its runs; with no owner, they are the schedule."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from celery import Task

from teei.jobs import conf, db
from teei.jobs.compat import ticks
from teei.jobs.delivery.messages import NAME_HEADER, UNWATCHED_HEADER

#: While the settings still name our scheduler, an owner that went this recently is expected back.
FAILOVER = timedelta(seconds=60)

# Until we have ticked a periodic task, or are about to, a stock tick may be the last one from before the switch.
SUPPRESS = """
INSERT INTO teei_jobs_marker AS m (subject, last_stray, strays)
SELECT 'cursor:' || id, statement_timestamp(), 1 FROM teei_jobs_cursor
WHERE (name = %(name)s OR %(name)s::text IS NULL AND job = %(job)s) AND periodic_task_id IS NOT NULL
    AND (ticked OR next_due < statement_timestamp() + interval '5 s')
    AND EXISTS (SELECT FROM teei_jobs_lease WHERE expires_at > statement_timestamp() - %(failover)s)
ON CONFLICT (subject) DO UPDATE SET last_stray = excluded.last_stray, strays = m.strays + 1
RETURNING 1
"""


def suppress(task: Task, headers: Mapping[str, Any]) -> bool:
    """Whether a message with no run is a tick that must do nothing. If so, it is recorded for health."""
    if not ticks.is_tick(headers) or headers.get(UNWATCHED_HEADER) or db.unfit():
        return False
    failover = FAILOVER if task.app.conf.beat_scheduler in conf.SCHEDULER_NAMES else timedelta(0)
    return bool(db.rows(SUPPRESS, name=headers.get(NAME_HEADER), job=task.name, failover=failover))
