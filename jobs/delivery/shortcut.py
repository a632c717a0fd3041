"""Where no code of the project's would hear of a call, Celery makes the same of each. So it is asked only once."""

import json
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from django.core.signals import setting_changed
from django.dispatch import receiver
from kombu.utils.functional import LRUCache
from kombu.utils.json import dumps, loads

from teei.jobs.compat import publishing
from teei.jobs.compat.tasks import this_app
from teei.jobs.compat.ticks import NAME_HEADER
from teei.jobs.delivery import context
from teei.jobs.delivery.context import Context
from teei.jobs.delivery.messages import Message

_made: LRUCache = LRUCache(limit=1000)


def capture(message: Message, args: Any, kwargs: Any, options: dict[str, Any], *, base: bool = True) -> Context:
    """As `context.capture`. Periodic tasks that differ only in their names and arguments count as the same call."""
    headers = dict(options.get("headers") or {})
    name = headers.pop(NAME_HEADER, None)
    if not (key := _key(message, {**options, "headers": headers}, (base, name is None))):
        return context.capture(message, args, kwargs, options, base=base)
    if not (made := _made.get(key)):
        made = context.capture(message, args, kwargs, options, base=base)
        if not (made.expires or '"eta"' in made.text):
            _made[key] = made
        return made
    if message.is_plain:
        publishing.check_arguments(this_app().tasks[message.job], args, kwargs)
    return made if name is None else _renamed(made, name)


def _key(message: Message, options: dict[str, Any], more: Hashable) -> Hashable | None:
    app = this_app()
    task = app.tasks.get(message.job)
    if not task or message.retries or (message.is_plain and message.late_at):
        return None
    if context.leaves_a_trace(message.policy) or not publishing.is_as_celery_made_it(app, task, message.is_plain):
        return None
    try:
        return task, message.is_plain, message.policy.queue, app.amqp.router, json.dumps(options), more
    except (TypeError, ValueError):
        return None


def _renamed(made: Context, name: str) -> Context:
    stored = loads(made.text)
    stored["headers"][NAME_HEADER] = name
    options = {**made.options, "headers": {**made.options["headers"], NAME_HEADER: name}}
    return replace(made, text=dumps(stored), options=options)


@receiver(setting_changed)
def _forget(**_: Any) -> None:
    _made.clear()
