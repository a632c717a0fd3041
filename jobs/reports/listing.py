"""Everything that `jobs list` says, as plain data."""

from collections.abc import Iterable
from typing import Any

from teei.jobs import db
from teei.jobs.models import Alias, Origin, RunSummary
from teei.jobs.policies import registry
from teei.jobs.reports import history, live
from teei.jobs.reports.status import Restraints, TaskStatus
from teei.jobs.reports.tasks import statuses
from teei.jobs.schedule.clamping import clamped_times


@clamped_times()
def tasks() -> list[dict[str, Any]]:
    """The periodic tasks, then the jobs that have none."""
    now = db.now()
    periodic = sorted(statuses(now), key=lambda task: task.name)
    summaries, restraints = RunSummary.objects.in_bulk(), Restraints(now)

    def describe(name: str, job: str, key: str, task: TaskStatus) -> dict[str, Any]:
        summary = summaries.get(key) or RunSummary()
        return {
            "name": name,
            "job": job,
            "schedule": task.schedule,
            "status": task.status,
            "problem": task.problem or None,
            **{column: getattr(summary, column) for column in ("last_run", "last_outcome", "last_success")},
            "next_due": task.next_slot,
        }

    found = [describe(task.name, task.cursor.job, RunSummary.of_cursor(task.cursor.pk), task) for task in periodic]
    for job in sorted(registry.jobs().keys() - {task.policy.name for task in periodic}):
        policy = registry.policy(job)
        status = TaskStatus(policy, *restraints.on(policy), periodic=False)
        found.append(describe(job, job, RunSummary.of_job(job), status))
    return found


@clamped_times()
def runs_of_task(name: str, most: int) -> list[dict[str, Any]]:
    runs = history.runs().filter(cursor__periodic_task__name=name).order_by("-slot")
    origins = ([Origin.SCHEDULE], history.BY_HAND)  # Each has its own index.
    return _latest((run for origin in origins for run in runs.filter(origin__in=origin)[:most]), most)


@clamped_times()
def runs_of_job(name: str, most: int) -> list[dict[str, Any]]:
    runs = history.runs().order_by("-created_at")
    return _latest((run for job in Alias.family(name) for run in runs.filter(job=job)[:most]), most)


def _latest(runs: Iterable[Any], most: int) -> list[dict[str, Any]]:
    latest = sorted(runs, key=lambda run: run.slot, reverse=True)[:most]
    alive = live.of([run.pk for run in latest if not run.outcome], db.now())
    history.add_attempts(latest)
    return [_describe(run, alive.get(run.pk)) for run in latest]


def _describe(run: Any, alive: live.LiveRun | None) -> dict[str, Any]:
    return {
        **{key: getattr(run, key) for key in ("id", "slot", "slots", "origin")},
        "reason": f"{alive.waits_for} {run.reason}".strip() if alive else run.reason,
        "outcome": run.outcome or (alive.word if alive else "waiting"),
        "attempts": run.last_attempt,
    }
