"""A run's queue, as far as it can be told without running any of the project's code."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from celery.app.routes import MapRoute

from teei.jobs.compat.tasks import this_app
from teei.jobs.policies.policy import Policy


def chosen_queue(policy: Policy, options: Mapping[str, Any]) -> str:
    """The row's or the call's choice, and else ours. It wins over Celery's routes."""
    return options.get("queue") or policy.queue or policy.deployment


def expected_queue(policy: Policy, options: Mapping[str, Any]) -> str:
    """Empty if a router function will decide, at the first send."""
    app = this_app()
    if chosen := chosen_queue(policy, options) or getattr(app.tasks.get(policy.name), "queue", None):
        return getattr(chosen, "name", chosen)
    for router in app.amqp.routes:
        if not isinstance(router, MapRoute):
            return ""
        if (route := router(policy.name)) is not None:
            chosen = route.get("queue")
            break
    return getattr(chosen, "name", chosen) or _default_queue(app.amqp)


def goes_by_default(policy: Policy, queue: str) -> bool:
    """Whether a run was routed to `queue` only because nothing names one for its job."""
    app = this_app()
    is_named = chosen_queue(policy, {}) or getattr(app.tasks.get(policy.name), "queue", None)
    routes = (router(policy.name) or {} for router in app.amqp.routes if isinstance(router, MapRoute))
    return queue == _default_queue(app.amqp) and not (is_named or any("queue" in route for route in routes))


@lru_cache(1)
def _default_queue(amqp: Any) -> str:
    """Celery's settings are slow to read, so it too reads this only once."""
    return amqp.app.conf.task_default_queue
