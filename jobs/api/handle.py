"""What enqueuing a run, or starting a child, gives back."""

from dataclasses import dataclass
from typing import Any, NamedTuple
from uuid import UUID

from teei.jobs.delivery import stops
from teei.jobs.models import Run, RunProgress
from teei.jobs.worker.attempt import current


class Progress(NamedTuple):
    done: float
    total: float | None
    text: str


@dataclass(frozen=True)
class Handle:
    """A stored run. `outcome` and `result` are read afresh, and are None until it ends and after it is pruned."""

    id: UUID
    #: False if the key was taken, and this is the run that took it; or if the child had been started before.
    created: bool = True

    @property
    def outcome(self) -> str | None:
        return Run.objects.filter(pk=self.id).values_list("outcome", flat=True).first()

    @property
    def result(self) -> Any:
        run = Run.objects.filter(pk=self.id).first()
        return run.result if run else None

    @property
    def progress(self) -> Progress | None:
        """What it last gave `run.progress`, up to a second ago. None if it has never called that."""
        found = RunProgress.objects.filter(pk=self.id).first()
        if not found or found.done is None:
            return None
        return Progress(_plain(found.done), found.total and _plain(found.total), found.text)

    def stop(self) -> bool:
        """Let what is in flight commit, start nothing new, and end it and its children. False if it had ended."""
        return stops.stop(self.id, who=_caller())

    def cancel(self) -> bool:
        """End it and its children now, rolling back what is in flight. False if it had ended."""
        return stops.cancel(self.id, who=_caller())


def _plain(amount: float) -> float:
    return int(amount) if amount.is_integer() else amount


def _caller() -> str:
    attempt = current.get()
    return f"run {attempt.claim.run_id} of {attempt.claim.job}" if attempt else "the project's code"
