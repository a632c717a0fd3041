"""The queue that a task's next run would go to. This is for display: only a send decides."""

from celery.app.routes import MapRoute
from kombu.utils.json import loads

from teei.jobs.compat.tasks import this_app
from teei.jobs.models.base import NO_ARGUMENTS
from teei.jobs.policies.policy import Policy


class Routes:
    def __init__(self) -> None:
        self._app = this_app()
        self._tasks = self._app.tasks
        self._has_routes = bool(self._app.conf.task_routes)
        #: Whether the project has a router that sees a task's arguments.
        self.by_arguments = any(not isinstance(route, MapRoute) for route in self._app.amqp.routes or ())
        self._answers: dict[object, str] = {}

    def queue(self, policy: Policy, asked: str | None = None, arguments: str | None = None) -> str:
        """Empty if the router fails, or names only an exchange."""
        chosen = asked or policy.queue or policy.deployment or getattr(self._tasks.get(policy.name), "queue", None)
        chosen = getattr(chosen, "name", chosen) or ""
        # Celery's router is slow. Where no route has a say, tasks that ask for the same queue get the same answer.
        question = (policy.name, self.by_arguments and arguments) if self._has_routes and not chosen else chosen
        if question not in self._answers:
            self._answers[question] = self._ask(policy.name, chosen, arguments or NO_ARGUMENTS)
        return self._answers[question]

    def _ask(self, name: str, chosen: str, arguments: str) -> str:
        try:
            args, kwargs = loads(arguments)
            options = {"queue": chosen} if chosen else {}
            route = self._app.amqp.router.route(options, name, args, kwargs, self._tasks.get(name))
        except Exception:  # The project's own code. The run that it fails to route says so, as its `send_error`.
            return chosen
        return getattr(route.get("queue"), "name", chosen)
