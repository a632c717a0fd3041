"""Jobs that look at the site itself. The watchdog covers the case that these cannot: that they do not run."""

from typing import Any

from django.conf import settings
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.templatetags.static import static
from django.utils import timezone
from redis import Redis

from teei import health
from teei.common.calendar import Status
from teei.jobs import GiveUp, Run, job
from teei.jobs.outbox import fetch
from teei.mentorship.models import Session
from teei.operations.models import StaleJob
from teei.tutoring.models import Booking, Opening

NEARLY_FULL = 0.9


def note_stale_jobs(run: Run) -> list[str]:
    verdicts = health.report()["jobs"]
    with run.atomic():
        return StaleJob.objects.note(verdicts, timezone.now())


@job(lane="maintenance", group="maintenance", time_limit=60)
def check_stale_jobs(run: Run) -> dict[str, Any]:
    return {"stale": note_stale_jobs(run)}


@job(time_limit=60)  # In no lane, because a full lane is one of the things that it reports.
def monitor_programmes(run: Run) -> dict[str, Any]:
    stale = note_stale_jobs(run)
    if settings.ESCALATION_EMAILS:
        run.sweep(StaleJob.objects.to_escalate(run.slot), StaleJob.escalate)
    else:
        run.degrade("ESCALATION_EMAILS is not set, so a stale job is escalated to nobody.")
    return {"stale": stale}


@job(lane="lifecycle", time_limit=60)
def probe_database(run: Run) -> dict[str, Any]:
    with connection.cursor() as cursor:
        cursor.execute("SELECT sum(numbackends), current_setting('max_connections')::int FROM pg_stat_database")
        used, most = cursor.fetchone()
    migrations = MigrationExecutor(connection)
    if unapplied := migrations.migration_plan(migrations.loader.graph.leaf_nodes()):
        run.degrade(f"The migration {unapplied[0][0]} has not been applied. Run `manage.py migrate`.")
    if used >= most * NEARLY_FULL:
        run.degrade(f"PostgreSQL has {used} of its {most} connections in use. Raise max_connections, or add a pooler.")
    return {"connections": used, "max_connections": most}


@job(lane="lifecycle", time_limit=60)
def probe_broker(run: Run) -> dict[str, Any]:
    with Redis.from_url(settings.CELERY_BROKER_URL, socket_timeout=5, socket_connect_timeout=5) as redis:
        memory: Any = redis.info("memory")
    used, most = memory["used_memory"], memory.get("maxmemory")
    if most and used >= most * NEARLY_FULL:
        run.degrade(f"Redis uses {used / most:.0%} of its maxmemory. Raise it, or find the queue that is growing.")
    return {"used_memory": used, "maxmemory": most}


@job(lane="lifecycle", time_limit=60)
def probe_web(run: Run) -> None:
    if not settings.SITE_URL:
        raise GiveUp("SITE_URL is not set, so the site was not probed. Set it to the site's public address.")
    for path in ("/", static("admin/css/base.css")):
        reply = fetch("GET", settings.SITE_URL + path, timeout=10)
        if not reply.ok:
            run.degrade(f"For {path}, {reply}.")


@job(lane="lifecycle", time_limit=60)
def probe_calendars(run: Run) -> None:
    now = timezone.now()
    if blocked := Opening.objects.filter(
        starts_at__gt=now, held_for__status__in=[Status.DECLINED, Status.CANCELLED]
    ).first():
        run.degrade(f"Opening {blocked.pk} is held for a booking that was called off. Delete it and add it again.")
    if unheld := Booking.objects.live().filter(starts_at__gt=now, opening=None).first():
        run.degrade(f"Booking {unheld.pk} holds no opening, so its time looks free. Cancel it and book again.")
    for model in (Booking, Session):
        for meeting in model.objects.live().filter(predates_rules=True, ends_at__gt=now).with_people():
            if meeting.clashes():
                run.degrade(f"{model.__name__} {meeting.pk} puts someone in two places. Open it, and call one off.")
