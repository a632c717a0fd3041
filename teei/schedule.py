"""The pinned table: every periodic task of the site."""

from typing import Any

from celery.schedules import crontab

# The offsets keep these three off each other's minutes: 0 modulo 5, 1 modulo 5 and 3 modulo 5.
MAINTENANCE = crontab(minute="*/15")
LESSONS = crontab(minute="1-59/5")
LIFECYCLE = crontab(minute="3-59/15")

ROUNDS = crontab(minute="*/5")

GROUPS = ("reminders", "no-shows", "maintenance", "default")

# Runs at once, across all workers. Mail has a lane so that a slow mail server cannot occupy every worker.
LANES = {"maintenance": 4, "lessons": 4, "lifecycle": 2, "mail": 2}


def entry(task: str, schedule: crontab) -> dict[str, Any]:
    return {"task": task, "schedule": schedule}


PINNED = {
    "tutoring-settle-attendance": entry("teei.tutoring.tasks.settle_attendance", MAINTENANCE),
    "tutoring-expire-requests": entry("teei.tutoring.tasks.expire_requests", MAINTENANCE),
    "tutoring-extend-recurring-bookings": entry("teei.tutoring.tasks.extend_recurring_bookings", MAINTENANCE),
    "tutoring-win-back-learners": entry("teei.tutoring.tasks.win_back_learners", MAINTENANCE),
    "tutoring-delete-recordings": entry("teei.tutoring.tasks.delete_recordings", MAINTENANCE),
    "mentorship-settle-attendance": entry("teei.mentorship.tasks.settle_attendance", MAINTENANCE),
    "site-check-stale-jobs": entry("teei.operations.tasks.check_stale_jobs", MAINTENANCE),
    "tutoring-create-rooms": entry("teei.tutoring.tasks.create_rooms", LESSONS),
    "tutoring-clean-up-rooms": entry("teei.tutoring.tasks.clean_up_rooms", LESSONS),
    "tutoring-send-reminders": entry("teei.tutoring.tasks.send_reminders", LESSONS),
    "tutoring-retry-pushes": entry("teei.tutoring.tasks.retry_pushes", LESSONS),
    "mentorship-send-reminders": entry("teei.mentorship.tasks.send_reminders", LESSONS),
    "mentorship-clean-up-rooms": entry("teei.mentorship.tasks.clean_up_rooms", LESSONS),
    "tutoring-deliver-lifecycle-emails": entry("teei.tutoring.tasks.deliver_lifecycle_emails", LIFECYCLE),
    "site-probe-database": entry("teei.operations.tasks.probe_database", LIFECYCLE),
    "site-probe-broker": entry("teei.operations.tasks.probe_broker", LIFECYCLE),
    "site-probe-web": entry("teei.operations.tasks.probe_web", LIFECYCLE),
    "site-probe-calendars": entry("teei.operations.tasks.probe_calendars", LIFECYCLE),
    "probe-round": entry("teei.probes.tasks.probe_round", ROUNDS),
    "site-monitor-programmes": entry("teei.operations.tasks.monitor_programmes", ROUNDS),
    "tutoring-send-digests": entry("teei.tutoring.tasks.send_digests", crontab(hour=6, minute=2)),
    "evenhall-sync": entry("teei.evenhall.tasks.sync", crontab(hour=2, minute=7)),
    "probe-prune-snapshots": entry("teei.probes.tasks.prune_snapshots", crontab(hour=3, minute=9)),
}
