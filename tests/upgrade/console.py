"""Stands for a web process of either release. It takes a request on each line, and answers on the next."""

import io
import json
import sys
from importlib import import_module

import django
from django.core.management import call_command


def enqueue(job, args, queue=None, **using):
    task = getattr(import_module("tests.upgrade.tasks"), job)
    return str((task.apply_async(args, queue=queue) if queue else task.using(**using).enqueue(*args)).id)


def schedule(name, job, every):
    """Removes it, if `every` is None. Only the new release can."""
    schedules = import_module("jobs.schedules")
    task = getattr(import_module("tests.upgrade.tasks"), job)
    return schedules.set(name, task, every, [name]) if every else schedules.remove(name)


def command(arguments):
    printed = io.StringIO()
    try:
        call_command(*arguments, stdout=printed)
    except SystemExit:  # Health's exit status repeats what it printed.
        assert arguments[0] == "health"
    return printed.getvalue()


if __name__ == "__main__":
    answers, sys.stdout = sys.stdout, sys.stderr
    import_module("tests.club.celery")
    django.setup()
    import_module("tests.upgrade.tasks")
    for line in sys.stdin:
        request = json.loads(line)
        answer = {"enqueue": enqueue, "schedule": schedule, "command": command}[request.pop("do")](**request)
        print(json.dumps(answer), file=answers, flush=True)
