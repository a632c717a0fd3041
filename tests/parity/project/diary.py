"""The project's router, base class and signal receivers. Each adds a line to a file."""

import json
import sys
import threading

from celery import Task, current_task, signals
from django.conf import settings

PROGRAM = "beat" if "beat" in sys.argv else "worker"


def note(what, side, task_id=None, retries=0, headers=None, **details):
    """A line belongs to the scenario that its headers name, or else to that of its message, or of the running task."""
    line = {
        "what": what,
        "side": side,
        "id": task_id,
        "retries": retries or 0,
        "scenario": (headers or {}).get("periodic_task_name"),
        "inside": current_task.request.id if current_task else None,
        "details": details,
    }
    with open(settings.DIARY, "ab", buffering=0) as diary:
        diary.write(json.dumps(line, default=repr).encode() + b"\n")


def sending(what, given, **details):
    note(what, "sender", None, given.get("retries"), given.get("headers"), **details)


def working(what, request, **details):
    note(what, "worker", request.id, request.retries, **details)


def router(name, args, kwargs, options, task=None, **_):
    sending("router", options, name=name, args=args, kwargs=kwargs, task=task and task.name)
    return {"queue": "other", "priority": 3} if name == "by_router" else None


class Noting(Task):
    def before_start(self, task_id, args, kwargs):
        working("before_start", self.request)

    def on_success(self, value, task_id, args, kwargs):
        working("on_success", self.request, value=value)

    def on_retry(self, error, task_id, args, kwargs, info):
        working("on_retry", self.request, error=error)

    def on_failure(self, error, task_id, args, kwargs, info):
        note("on_failure", "worker", task_id, self.request.retries, error=type(error))

    def after_return(self, state, value, task_id, args, kwargs, info):
        note("after_return", "worker", task_id, self.request.retries, state=state, args=args, kwargs=kwargs)


@signals.before_task_publish.connect
def before_publish(sender, headers, signal, declare, **more):
    headers["stamp"] = "added by a receiver"
    where = {"program": PROGRAM}
    if PROGRAM == "beat":
        where["thread"] = "main" if threading.current_thread() is threading.main_thread() else "another"
    details = {"task": sender, "declare": [queue.name for queue in declare or ()], **where, **more}
    note("before_task_publish", "sender", headers["id"], headers["retries"], headers, header=headers, **details)


@signals.after_task_publish.connect
def after_publish(sender, headers, signal, **more):
    note("after_task_publish", "sender", headers["id"], headers["retries"], headers, task=sender, **more)


@signals.task_received.connect
def received(request, **_):
    note("task_received", "worker", request.id, request.request_dict["retries"], request.request_dict)


@signals.task_prerun.connect
def prerun(task, **_):
    request = {name: value for name, value in vars(task.request).items() if not name.startswith("_")}
    headers = request.pop("headers", None) or {}
    for name in headers:  # Celery shows each of them twice.
        request.pop(name, None)
    retries = task.request.retries
    note("task_prerun", "worker", task.request.id, retries, headers, task=task.name, header=headers, request=request)


@signals.task_postrun.connect
def postrun(task, state, **_):
    working("task_postrun", task.request, state=state)


@signals.task_success.connect
def success(sender, result, **_):
    working("task_success", sender.request, result=result)


@signals.task_retry.connect
def retry(request, **_):
    working("task_retry", request)


@signals.task_failure.connect
def failure(sender, task_id, exception, **_):
    note("task_failure", "worker", task_id, sender.request.retries, error=type(exception).__name__)


@signals.task_revoked.connect
def revoked(request, terminated, expired, **_):
    note("task_revoked", "worker", request.id, request.retries, vars(request), terminated=terminated, expired=expired)


@signals.worker_ready.connect
def ready(**_):
    note("ready", "worker", has_teei="teei.jobs" in sys.modules)
