"""The options of `@job` and `JOBS_TASKS`: their defaults, and what counts as a valid value."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from hashlib import sha256
from typing import Any

from teei.jobs import conf
from teei.jobs.text import suggest

#: Periodic tasks that start at the same step of a jitter are fired in one transaction.
JITTER_STEPS = 1000
LARGEST_GROUP = 1000


@dataclass(frozen=True)
class Policy:
    """How one task's runs are treated. Times are seconds."""

    name: str
    previous_names: tuple[str, ...] = ()
    time_limit: float | None = 900
    budget: float | None = None
    lease: float = 10
    attempts: int = 3
    backoff: float = 2
    catch_up: str = "latest"
    max_late: float | None = None
    jitter: float = 0
    overlap: bool = False
    at_most_once: bool = False
    drain: int = 0
    batch: int = 0
    lane: str = ""
    queue: str = ""
    group: str = "default"
    deployment: str = ""
    grace: float = 60
    critical_after: int | None = None
    max_bytes: int = 256 * 1024
    watch: bool = True

    #: An ordinary Celery task, or a name that this process does not know.
    plain: bool = False
    #: Its base class has an `apply_async` of its own, which may take a lock that only the task's run frees.
    may_lock_when_sent: bool = False
    #: Lost attempts allowed in a row, where that differs from `attempts`.
    lost_attempts: int | None = None
    #: One sentence for each option that was refused.
    problems: tuple[str, ...] = ()

    @property
    def may_be_challenged(self) -> bool:
        """Whether its worker's missing session may cut its lease short. Not if a false alarm would do real harm."""
        return not (self.plain or self.at_most_once or self.lease > Policy.lease)

    def with_options(self, options: Mapping[str, Any]) -> "Policy":
        accepted, problems = {}, list(self.problems)
        for option, value in options.items():
            if option not in READERS:
                problems.append(f"{option!r} is not an option.{suggest(str(option), READERS)}")
            elif value is not None:
                try:
                    accepted[option] = READERS[option](value)
                except ValueError as wanted:
                    problems.append(f"{option}={value!r} must be {wanted}.")
        policy = replace(self, **accepted)
        if accepted.keys() & {"budget", "time_limit"} and (policy.budget or 0) > (policy.time_limit or math.inf):
            problems.append(f"The budget ({policy.budget:g} s) is longer than time_limit ({policy.time_limit:g} s).")
        if accepted.keys() & {"drain", "batch", "at_most_once"} and (clash := policy._clash_of_groups()):
            problems.append(clash)
        return replace(policy, problems=tuple(problems))

    def _clash_of_groups(self) -> str | None:
        if not (option := "batch" if self.batch else "drain" if self.drain else None):
            return None
        if self.plain:
            return f"{option} is for jobs only: a plain task's arguments are in its message."
        if self.at_most_once:
            return f"{option} cannot go with at_most_once: after a crash, nobody knows which runs of a group had begun."
        return "drain and batch cannot go together. Choose one." if self.drain and self.batch else None

    @property
    def most_together(self) -> int:
        """How many runs one claim may take. Only its own message frees a lock that a run's base class took."""
        if self.problems or self.may_lock_when_sent:
            return 0
        return self.batch or (0 if self.lane else self.drain)

    @property
    def seconds_of_budget(self) -> float:
        return self.budget or 0.8 * (self.time_limit or math.inf)

    def offset(self, periodic_task: str) -> timedelta:
        """How long after each slot the periodic task of that name starts. Every process and release must agree."""
        step = int.from_bytes(sha256(periodic_task.encode()).digest()[:8]) % JITTER_STEPS if self.jitter else 0
        return timedelta(seconds=self.jitter * step / JITTER_STEPS)

    @property
    def belongs_here(self) -> bool:
        return self.deployment in ("", conf.deployment())

    @property
    def refusal(self) -> str | None:
        """Why this deployment does not run the task, if it does not."""
        if not self.belongs_here:
            return f"{self.name} runs only in deployment {self.deployment!r}, and this is {conf.deployment()!r}."
        if not conf.arms(conf.armed(), self.group):
            return f"{self.name} is in group {self.group!r}, which JOBS_ARMED does not arm here."
        return None


def _seconds(least: float) -> Callable[[Any], float]:
    def read(value: Any) -> float:
        if isinstance(value, timedelta):
            value = value.total_seconds()
        if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value < 1e9:
            raise ValueError(f"a number of seconds or a timedelta, at least {least:g} s")
        return float(value)

    return read


def _count(value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not 1 <= value < 2**31:
        raise ValueError("a whole number, at least 1")
    return value


def _size(value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not 1 <= value <= LARGEST_GROUP:
        raise ValueError(f"a whole number of runs, from 1 to {LARGEST_GROUP:,}")
    return value


def _flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError("True or False")
    return value


def _name(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError("a name")
    return value.strip()


def _label(value: Any) -> str:
    return conf.tidy(_name(value))


def _names(value: Any) -> tuple[str, ...]:
    if not isinstance(value, str | list | tuple):
        raise ValueError("a list of names")
    return tuple(map(_name, [value] if isinstance(value, str) else value))


def _catch_up(value: Any) -> str:
    if conf.tidy(str(value)) not in ("latest", "all"):
        raise ValueError('"latest" or "all"')
    return conf.tidy(value)


READERS: dict[str, Callable[[Any], Any]] = {
    "previous_names": _names,
    "time_limit": _seconds(0.01),
    "budget": _seconds(0.001),
    "lease": _seconds(1),
    "attempts": _count,
    "backoff": _seconds(0),
    "catch_up": _catch_up,
    "max_late": _seconds(0.001),
    "jitter": _seconds(0),
    "overlap": _flag,
    "at_most_once": _flag,
    "drain": _size,
    "batch": _size,
    "lane": _label,
    "queue": _name,
    "group": _label,
    "deployment": _label,
    "grace": _seconds(0),
    "critical_after": _count,
    "max_bytes": _count,
    "watch": _flag,
}
