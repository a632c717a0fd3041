"""A run that starts in its caller passes no hook, so no message could tell a worker its tenant.

It may reach a worker all the same, by an operator's retry or between two turns. So it is marked, and runs nowhere else.
"""

from uuid import UUID

from celery import Task

from teei.jobs import db
from teei.jobs.db import tenants
from teei.jobs.delivery.messages import TENANT_HEADER
from teei.jobs.effects import witness
from teei.jobs.errors import GiveUp

# Options outlive an operator's retry, and every sender passes their headers on.
MARK = """
UPDATE teei_jobs_run SET options = coalesce(options, '{}') || jsonb_build_object(
    'headers',
    coalesce(nullif(options -> 'headers', 'null'), '{}') || jsonb_build_object(%(header)s::text, %(tenant)s::text)
) WHERE id = %(run)s AND context IS NULL
"""


def mark(run_id: UUID) -> None:
    if tenant := tenants.current():
        with witness.present.writing():
            db.rows(MARK, run=run_id, header=TENANT_HEADER, tenant=tenant)


def require(task: Task) -> None:
    if (tenant := task.request.get(TENANT_HEADER)) and (here := tenants.current()) != tenant:
        raise GiveUp(
            f"This run was started in the tenant {tenant!r}, and its message took this worker to {here or None!r}. "
            f"Retry it from inside {tenant!r}, or start the job there again."
        )
