"""The Celery message for a run."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID, uuid4

from celery import current_app
from kombu import Producer
from kombu.utils.json import loads

from teei.jobs.compat.ticks import BEAT_HEADER, NAME_HEADER
from teei.jobs.policy import Policy

RUN_HEADER = "teei_run"
UNWATCHED_HEADER = "teei_unwatched"
#: Stock beat sets the last two, and tasks read them; so we set them on plain tasks' messages too.
HEADERS = (RUN_HEADER, UNWATCHED_HEADER, BEAT_HEADER, NAME_HEADER)


def is_replaceable(headers: Mapping[str, Any]) -> bool:
    """Whether the owner sends another if this message is lost. A plain task must not depend on an owner."""
    return RUN_HEADER in headers and BEAT_HEADER not in headers


@dataclass(frozen=True)
class Message:
    run_id: UUID
    job: str
    queue: str
    late_at: datetime | None
    retries: int
    options: str | None
    #: Read only for a periodic task, which may be a plain one. A job's worker gets its arguments from the claim.
    arguments: str | None

    def publish(self, producer: Producer, policy: Policy) -> None:
        options = {**loads(self.options or "{}"), "producer": producer, "retry": False, "task_id": str(uuid4())}
        if policy.plain and self.arguments:
            self._publish_plain(policy, options)
            return
        options["headers"] = {**options.get("headers", {}), RUN_HEADER: str(self.run_id)}
        current_app.send_task(
            self.job,
            **{**options, "queue": self.queue, "ignore_result": True, "time_limit": None, "soft_time_limit": None},
            argsrepr=f"(run {self.run_id})",
            add_to_parent=False,
        )

    def _publish_plain(self, policy: Policy, options: dict[str, Any]) -> None:
        ours = {RUN_HEADER: str(self.run_id)} if policy.watch else {UNWATCHED_HEADER: True}
        options["headers"] = {**options.get("headers", {}), BEAT_HEADER: True, **ours}
        if policy.queue or policy.deployment:
            options["queue"] = self.queue
        if self.late_at:  # A worker without our apps knows nothing of the ticket.
            options["expires"] = self.late_at
        if self.retries:
            options["retries"] = self.retries
        args, kwargs = loads(self.arguments)
        # As stock beat does, so that a base class's own apply_async is called.
        if task := current_app.tasks.get(self.job):
            task.apply_async(args, kwargs, **options)
        else:
            current_app.send_task(self.job, args, kwargs, **options)
