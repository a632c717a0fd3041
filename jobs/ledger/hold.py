"""A claimed attempt, as a value."""

from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from teei.jobs.models import Marker, Origin, Ticket
from teei.jobs.models.base import NO_ARGUMENTS


@dataclass(frozen=True)
class Hold:
    """Proof that an attempt once held a run. It is valid for as long as the ticket has the same fence."""

    run_id: UUID
    fence: int
    job: str
    cursor_id: int | None
    origin: str
    slot: datetime
    lane: str
    exclusive: bool
    attempt: int
    strikes: int
    degraded: str
    started_at: datetime | None
    claimed_at: datetime | None
    lost_attempts: int
    at_most_once: bool
    zone: str = "UTC"
    arguments: str = NO_ARGUMENTS
    #: Its caller runs it, and no message is involved.
    inline: bool = False
    #: It runs inside its caller's transaction, where nobody else can see it, and whose commit is not ours to refuse.
    borrowed: bool = False

    COLUMNS = (
        "run_id",
        "fence",
        "job",
        "cursor_id",
        "origin",
        "slot",
        "lane",
        "exclusive",
        "attempt",
        "strikes",
        "degraded",
        "started_at",
        "claimed_at",
        "lost_attempts",
        "at_most_once",
    )

    @classmethod
    def of(cls, ticket: Ticket) -> "Hold":
        return cls(**{column: getattr(ticket, column) for column in cls.COLUMNS})

    @property
    def tag(self) -> str:
        """The `application_name` of its fenced transactions."""
        return f"teei:{self.run_id.hex}:{self.fence}"

    @property
    def subject(self) -> str | None:
        """The marker that its outcome moves, if any."""
        if self.origin == Origin.SCHEDULE and self.cursor_id:
            return Marker.of_cursor(self.cursor_id)
        return Marker.of_job(self.job) if self.origin == Origin.ENQUEUE else None
