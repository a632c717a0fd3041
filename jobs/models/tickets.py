"""The hot table: one row for each run that has not ended, and none for history."""

from django.db import models
from django.db.models import Q

from teei.jobs.models.base import LOOSE, Model
from teei.jobs.models.runs import Origin, Run


class Ticket(Model):
    """A live run, whose state `db/functions/state_v1.sql` defines. Only `ledger` and `delivery` write it."""

    run = models.OneToOneField(Run, primary_key=True, related_name="ticket", **LOOSE)
    job = models.TextField()
    cursor = models.ForeignKey("Cursor", null=True, related_name="tickets", db_index=False, **LOOSE)
    origin = models.TextField(choices=Origin)
    slot = models.DateTimeField()

    # Where and when it may run.
    queue = models.TextField()
    lane = models.TextField()
    group = models.TextField()
    deployment = models.TextField()
    exclusive = models.BooleanField(help_text="It may not overlap another run of its periodic task.")
    partition = models.TextField(db_default="")
    priority = models.SmallIntegerField(db_default=0)
    debounce = models.UUIDField(null=True, help_text="A digest of its job, its context and its debounce key.")
    kin = models.UUIDField(null=True, help_text="Runs that have the same may share a message.")
    due_at = models.DateTimeField()
    late_at = models.DateTimeField(null=True, help_text="It is skipped if still never claimed by then.")
    answer_by = models.DateTimeField(null=True, help_text="When its deployment should have taken it.")

    # Its message.
    sent_at = models.DateTimeField(null=True)
    sends = models.IntegerField(db_default=0, help_text="Messages sent since the last claim.")
    retries = models.IntegerField(db_default=0, help_text="How often a plain task has called self.retry().")
    message_id = models.UUIDField(null=True, help_text="Celery's task id, where it is not the run's own.")
    send_error = models.TextField(db_default="", help_text="Why its message cannot be made. It is tried again.")

    # Its place in admission. PostgreSQL also derives `stream` from these; see the third migration.
    urgent = models.BooleanField(db_default=False, help_text="It is sent at once, however long the backlog.")
    parked = models.BooleanField(db_default=False, help_text="It was blocked, and admission overlooks it until woken.")

    # Across attempts.
    fence = models.IntegerField(db_default=0)
    attempt = models.IntegerField(db_default=1)
    failures_in_a_row = models.IntegerField(
        db_column="strikes", db_default=0, help_text="Failed or lost attempts in a row, with no progress."
    )
    degraded = models.TextField(db_default="", help_text="Why it was degraded before it ran out of budget.")
    started_at = models.DateTimeField(null=True, help_text="The first claim. From then on it is under way.")

    # Between the turns of a flow.
    waiting = models.TextField(db_default="", help_text="Why it chose to wait: children, sleep, snooze or stop.")
    waits_for = models.UUIDField(null=True, help_text="The child whose end makes it look at the others.")

    # The attempt that holds it. The worker knows the code, so it leaves the terms for whoever reaps the attempt.
    claimed_at = models.DateTimeField(null=True)
    lease = models.DurationField(null=True)
    lease_until = models.DateTimeField(null=True)
    renewed_at = models.DateTimeField(null=True, help_text="Before `claimed_at`, if release 1 has it.")
    node = models.UUIDField(null=True, help_text="The worker whose death cuts its lease short, if that may be.")
    deadline = models.DateTimeField(null=True)
    seat = models.IntegerField(null=True)
    worker = models.TextField(db_default="")
    task_id = models.TextField(db_default="")
    lost_attempts = models.IntegerField(db_default=1)
    at_most_once = models.BooleanField(db_default=False)
    grouped = models.BooleanField(db_default=False, help_text="It was claimed with others.")

    class Meta(Model.Meta):
        constraints = [
            # A column in a unique index is a key to PostgreSQL, so every UPDATE that raises the fence waits for the
            # FOR KEY SHARE lock of an effect in flight. A renewal changes no key, and passes.
            models.UniqueConstraint(fields=["run", "fence"], name="teei_fence_is_a_key"),
            models.UniqueConstraint(fields=["lane", "seat"], condition=Q(seat__isnull=False), name="teei_one_per_seat"),
            models.UniqueConstraint(
                fields=["cursor"], condition=Q(exclusive=True, started_at__isnull=False), name="teei_no_overlap"
            ),
        ]
        indexes = [
            models.Index(
                fields=["lane", "due_at"],
                condition=Q(sent_at__isnull=True, claimed_at__isnull=True),
                name="teei_ticket_unsent",
            ),
            models.Index(fields=["queue", "sent_at"], condition=Q(sent_at__isnull=False), name="teei_ticket_sent"),
            models.Index(
                fields=["lane"], condition=Q(sent_at__isnull=False) & ~Q(lane=""), name="teei_ticket_sent_in_lane"
            ),
            models.Index(fields=["claimed_at"], condition=Q(claimed_at__isnull=False), name="teei_ticket_running"),
            models.Index(fields=["cursor", "due_at"], condition=Q(cursor__isnull=False), name="teei_ticket_by_cursor"),
            models.Index(fields=["late_at"], condition=Q(late_at__isnull=False), name="teei_ticket_late"),
            models.Index(fields=["answer_by"], condition=Q(answer_by__isnull=False), name="teei_ticket_unanswered"),
            models.Index(fields=["waits_for"], condition=Q(waits_for__isnull=False), name="teei_ticket_waiting"),
        ]
