import asyncio
from functools import wraps
from pathlib import Path

from django.contrib.auth.models import Group
from django.tasks import task

from teei.jobs import GiveUp, Snooze
from tests.support.waiting import until


class Jammed(Exception):
    pass


def with_a_till(function):
    @wraps(function)
    def wrapper(*args):
        return function("till", *args)

    return wrapper


@task
def echo(*args, **kwargs):
    return args, kwargs


@task
def add(a, b):
    return a + b


@task
@with_a_till
def ring_up(till, amount):
    return [till, amount]


@task
def note(name):
    Group.objects.create(name=name)


@task
async def note_later(name):
    await asyncio.sleep(0)
    await note.aenqueue(name)
    return await Group.objects.acount()


@task(queue_name="mail", priority=5)
def post():
    pass


@task(takes_context=True)
def look_around(context, run=None):
    result = context.task_result
    return [result.id, result.status, context.attempt, result.worker_ids, result.kwargs, result.task.queue_name]


@task(takes_context=True)
def jam(context, times, message="The till is jammed."):
    if context.attempt <= times:
        raise Jammed(message) from KeyError("drawer")
    return [error.exception_class.__name__ for error in context.task_result.errors]


@task
def give_up():
    raise GiveUp("No stock.")


@task(takes_context=True)
def doze(context):
    if Group.objects.get_or_create(name="dozed")[1]:
        raise Snooze(0)
    return context.attempt


@task
def give(what):
    return {"object": object(), "nan": float("nan"), "much": "x" * 300_000}[what]


@task(takes_context=True)
def wait_for_a_file(context, path):
    Group.objects.create(name=f"attempt {context.attempt}")
    until(Path(path).exists)
    return context.attempt


@task
async def give_up_in_a_group():
    async def give_up():
        raise GiveUp("Sold out.")

    async with asyncio.TaskGroup() as group:
        group.create_task(give_up())
