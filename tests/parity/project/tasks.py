import os
import signal
import time
from pathlib import Path

from celery import chain, chord, group, states
from celery.exceptions import Ignore, Reject
from celery.result import EagerResult
from django.conf import settings
from django.db import connection

from tests.parity.project.celery import app
from tests.parity.project.diary import Noting, sending, working


def task(function=None, **options):
    def declare(function):
        return app.task(function, name=function.__name__, bind=True, **options)

    return declare(function) if function else declare


def is_first(what):
    try:
        Path(f"{settings.DIARY}.{what}").touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


class Changing(Noting):
    def apply_async(self, args=None, kwargs=None, **options):
        sending("apply_async", options, args=args, kwargs=kwargs, option=dict.fromkeys(options, True))
        options["headers"] = {**options["headers"], "tenant": "acme"}
        return super().apply_async([*args, "added"], kwargs, **options, countdown=0.2, shadow="shown as")


class Locking(Noting):
    """In the manner of celery-once."""

    def apply_async(self, args=None, kwargs=None, **options):
        if not options.get("retries"):
            if not is_first(args[0]):
                sending("lock refused", options)
                return EagerResult(None, None, states.REJECTED)
            sending("lock taken", options)
        return super().apply_async(args, kwargs, **options)

    def after_return(self, state, value, task_id, args, kwargs, info):
        working("lock freed", self.request)
        Path(f"{settings.DIARY}.{args[0]}").unlink(missing_ok=True)


class Raising(Noting):
    def apply_async(self, args=None, kwargs=None, **options):
        if is_first("raising"):
            sending("lock refused", options)
            raise RuntimeError("already queued")
        return super().apply_async(args, kwargs, **options)


def echoing(name, **options):
    def echo(*args, **kwargs):
        return [args, kwargs]

    return app.task(echo, name=name, **options)


echo, first, second, last, errback = map(echoing, ("echo", "first", "second", "last", "errback"))
echoing("by_map")
echoing("by_router")
echoing("with_options", queue="other", priority=6, time_limit=100, soft_time_limit=90, compression="zlib", expires=900)
echoing("no_result", ignore_result=True)
echoing("late_ack", acks_late=True)
echoing("changed", base=Changing)
echoing("locked", base=Locking)
echoing("raises_when_sent", base=Raising)
echoing("hourly_limit", rate_limit="1/h")
limited = echoing("limited", rate_limit="5/s")


@task
def fails(self, *_):
    raise ValueError("no good")


@task
def looks_around(self):
    self.update_state(state="PROGRESS", meta={"done": 1})
    with connection.cursor() as cursor:
        cursor.execute("SELECT current_setting('application_name'), current_setting('statement_timeout')")
        return [*cursor.fetchone(), connection.in_atomic_block, self.AsyncResult(self.request.id).id == self.request.id]


@task
def retries(self, times, word="first"):
    if self.request.retries < times:
        raise self.retry(args=[times, "again"], countdown=0.2, max_retries=2, exc=ValueError("not yet"))
    return word


@task
def retries_elsewhere(self):
    if not self.request.retries:
        raise self.retry(countdown=0.2, queue="other")


@task(autoretry_for=[ValueError], max_retries=1, default_retry_delay=0.2)
def autoretries(self):
    raise ValueError("no good")


@task(base=Locking)
def locked_and_retries(self, lock):
    if not self.request.retries:
        raise self.retry(countdown=0.2)


@task
def ignores(self):
    raise Ignore


@task(acks_late=True)
def rejects(self):
    raise Reject("not for me", requeue=False)


@task
def replaces_itself(self):
    return self.replace(last.s("in its place"))


@task
def starts(self, what):
    {
        "eta": lambda: echo.apply_async(["later"], countdown=0.2),
        "headers": lambda: echo.apply_async(["child"], headers=self.request.headers),
        "links": lambda: first.apply_async([1], link=last.s()),
        "errbacks": lambda: fails.apply_async(link_error=errback.si("failed")),
        "chain": lambda: chain(first.s(1), second.s(), last.s()).delay(),
        "group": lambda: group(first.s(1), second.s(2)).delay(),
        "chord": lambda: chord([first.s(1), second.s(2)], last.s()).delay(),
        "limited": lambda: limited.delay("child"),
    }[what]()


@task(soft_time_limit=0.2)
def passes_soft_limit(self):
    time.sleep(60)


@task(time_limit=0.5)
def passes_hard_limit(self):
    time.sleep(60)


@task(acks_late=True)
def sleeps(self):
    working("asleep", self.request)
    time.sleep(60)


@task
def dies(self):
    os.kill(os.getpid(), signal.SIGKILL)


@task(acks_late=True)
def dies_once(self):
    if is_first("death"):
        os.kill(os.getpid(), signal.SIGKILL)
