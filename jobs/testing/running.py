"""`run_job`: one run, claimed and ended as a worker would, in the test's own process."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from unittest import mock
from uuid import UUID

from celery import Task
from django.db.models import QuerySet
from django.utils import timezone
from kombu.utils.json import loads

from teei.jobs import db
from teei.jobs.api import here
from teei.jobs.api.drafts import draft_of
from teei.jobs.api.run import Run as RunOfAJob
from teei.jobs.ledger.open import open_runs
from teei.jobs.models import Child, Origin, Run, Ticket
from teei.jobs.policies import registry
from teei.jobs.testing.offline import offline
from teei.jobs.text import suggest

#: A job that enqueues itself every time would otherwise be followed for ever.
MOST_GENERATIONS = 100


@dataclass(frozen=True)
class Finished:
    """A run, as it was stored."""

    id: UUID
    outcome: str
    reason: str
    result: Any


@dataclass(frozen=True)
class Enqueued:
    job: str
    key: str | None
    slot: datetime
    args: list[Any]
    kwargs: dict[str, Any]


def run_job(
    a_job: Task,
    *,
    slot: datetime | None = None,
    args: Iterable[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    last_success: datetime | None = None,
    follow: bool = False,
) -> Finished:
    """Run a job to its end, and return the run's `id`, `outcome`, `reason` and `result`. The job's error is raised.

    A flow is run whole, with its children, and no time passes for a sleep.
    `slot` (now, if not given) and `last_success` are what the job sees. `follow` also runs the jobs that it enqueues.
    """
    subject = Subject(a_job, slot, args, kwargs, last_success)
    with offline(a_job.app):
        run_id = subject.open()
        with subject.window():
            subject.attempt(run_id)
        if follow:
            subject.follow([run_id])
    run = Run.objects.get(pk=run_id)
    return Finished(run_id, run.outcome or "", run.reason, run.result)


def enqueued(a_job: Task | str | None = None) -> list[Enqueued]:
    """The runs that have been enqueued, of one job or of all, oldest first, whether or not they have run since.

    A flow's children are not among them.
    """
    runs = Run.objects.filter(origin=Origin.ENQUEUE, as_child=None).order_by("created_at")
    if a_job is not None:
        name = a_job if isinstance(a_job, str) else a_job.name
        if name not in (known := registry.jobs()):
            raise ValueError(f"There is no job called {name!r}.{suggest(name, known)}")
        runs = runs.filter(job=name)
    return [Enqueued(run.job, run.key, run.slot, *loads(run.arguments)) for run in runs]


def enqueued_by(runs: Iterable[UUID]) -> QuerySet[Ticket]:
    """The live runs that these, or the children below them, have enqueued."""
    family = generation = list(runs)
    while generation := list(Child.objects.filter(parent__in=generation).values_list("run", flat=True)):
        family += generation
    return Ticket.objects.filter(run__parent__in=family, run__as_child=None)


class Subject:
    """A job under test, and what each of its runs is given."""

    def __init__(
        self,
        task: Task,
        slot: datetime | None,
        args: Iterable[Any],
        kwargs: Mapping[str, Any] | None,
        last_success: datetime | None,
    ) -> None:
        if not registry.is_job(task):
            raise TypeError(f"{task!r} is not a job. Pass the function that @job decorates, without calling it.")
        for name, moment in {"slot": slot, "last_success": last_success}.items():
            if moment is not None and not (isinstance(moment, datetime) and timezone.is_aware(moment)):
                raise ValueError(f"{name}={moment!r} must be an aware datetime, like datetime(2030, 1, 7, tzinfo=UTC).")
        db.require_postgresql()
        self.task, self.policy = task, registry.policy(task.name)
        self._slot = slot or timezone.localtime()
        self._args, self._kwargs, self._last_success = list(args), dict(kwargs or {}), last_success
        self._opened: set[UUID] = set()

    def open(self) -> UUID:
        draft = draft_of(self.task, Origin.MANUAL, self._args, self._kwargs, taken=True)
        draft.slot = self._slot
        draft.zone = "UTC" if self._slot.tzinfo is UTC else getattr(self._slot.tzinfo, "key", "")
        open_runs([draft])
        self._opened.add(draft.id)
        return draft.id

    def window(self) -> AbstractContextManager[Any]:
        """Stands in for the history of a periodic task, which a job under test does not have."""
        return mock.patch.object(RunOfAJob, "last_success", property(lambda run: self._last_success_of(run.id)))

    def _last_success_of(self, run_id: UUID) -> datetime | None:
        return self._last_success if run_id in self._opened else None

    def attempt(self, run_id: UUID) -> None:
        here.run(self.task, run_id)

    def see_to_the_children(self, run_id: UUID) -> None:
        here.follower_of(self.task, run_id).see_to_the_rest()

    def follow(self, parents: list[UUID]) -> None:
        """Run what the parents enqueued, and what that enqueues. A run that is not due yet is left waiting."""
        for _ in range(MOST_GENERATIONS):
            due = enqueued_by(parents).filter(due_at__lte=db.now()).order_by("due_at")
            children = dict(due.values_list("run_id", "job"))
            if not children:
                return
            for run_id, name in children.items():
                here.run(self.task.app.tasks[name], run_id)
            parents = list(children)
        raise AssertionError(f"{self.policy.name} is still enqueuing after {MOST_GENERATIONS} generations of runs.")
