"""Groups, and what is in each."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

from django.db.models import Count

from teei.jobs import conf
from teei.jobs.models import BasePause
from teei.jobs.policies import registry
from teei.jobs.reports.status import Restraints
from teei.jobs.schedule import rows
from teei.jobs.schedule.clamping import clamped_times

#: Of a group's periodic tasks, this many are named.
NAMED = 12


@dataclass(frozen=True)
class Group:
    name: str
    pause: BasePause | None
    #: Every job in it, and the plain tasks that are scheduled or have options.
    jobs: list[str]
    #: How many periodic tasks it has, and the id, name and `enabled` of the first.
    size: int
    first: list[tuple[int, str, bool]]

    @property
    def more(self) -> int:
        return self.size - len(self.first)


def scheduled() -> dict[str, dict[str, int]]:
    """For each group, the task names as periodic tasks spell them, and how many do."""
    registry.load()
    found: dict[str, dict[str, int]] = defaultdict(dict)
    for task, count in rows.periodic_tasks().order_by().values_list("task").annotate(count=Count("pk")):
        found[registry.policy(task.strip()).group][task] = count
    return dict(found)


@clamped_times()
def every(now: datetime) -> list[Group]:
    paused = {pause.group: pause for pause in Restraints(now).pauses.values() if pause.group}
    in_use, declared = scheduled(), {*registry.jobs(), *conf.tasks()}

    def group(name: str) -> Group:
        tasks = in_use.get(name, {})
        jobs = {job for job in declared if registry.policy(job).group == name} | {task.strip() for task in tasks}
        first = rows.periodic_tasks().filter(task__in=tasks).order_by("name").values_list("pk", "name", "enabled")
        return Group(name, paused.get(name), sorted(jobs), sum(tasks.values()), list(first[:NAMED]))

    return [group(name) for name in sorted({*registry.groups(), *in_use, *paused})]
