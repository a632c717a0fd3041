"""Starts `python -m …` from a process that has already imported our dependencies, which is most of a start's cost.

It has imported nothing of teei, of the tests or of any settings, so a child sets itself up as a new process would.
`multiprocessing` has such a server too, but its children skip `atexit`, where Celery and Sentry finish their work.
"""

import atexit
import gc
import json
import os
import runpy
import subprocess
import sys
import threading
import time
from functools import cache
from importlib import import_module

DEPENDENCIES = (
    "celery.apps.beat",
    "celery.apps.worker",
    "celery.bin.celery",
    "celery.concurrency.prefork",
    "celery.worker.consumer",
    "django.contrib.auth",
    "django.core.mail",
    "django.core.management.base",
    "django.db.backends.postgresql.base",
    "django.db.migrations",
    "django.shortcuts",
    "django.views.generic",
    "httpx",
    "kombu.transport.redis",
    "psutil",
)

_one_request = threading.Lock()


class Forked:
    """The part of `Popen` that `teei.stack.processes` uses. The child leads a session of its own."""

    def __init__(self, module_and_arguments, env, log, cwd=None):
        self.returncode = None
        self.pid = _ask(start=module_and_arguments, env=env, log=str(log), cwd=str(cwd or os.getcwd()))

    def poll(self):
        if self.returncode is None:
            self.returncode = _ask(poll=self.pid)
        return self.returncode

    def wait(self):
        while self.poll() is None:
            time.sleep(0.01)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


@cache
def _server():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    server = subprocess.Popen([sys.executable, "-I", "-u", __file__], start_new_session=True, **pipes)
    atexit.register(server.communicate)
    return server


def _ask(**request):
    with _one_request:
        print(json.dumps(request), file=_server().stdin, flush=True)
        return json.loads(_server().stdout.readline())


def _serve():
    """Returns only in a child, with what it was asked to be."""
    exit_codes = {}
    for line in sys.stdin:
        request = json.loads(line)
        if pid := request.get("poll"):
            if pid not in exit_codes and (ended := os.waitpid(pid, os.WNOHANG))[0]:
                exit_codes[pid] = os.waitstatus_to_exitcode(ended[1])
            print(json.dumps(exit_codes.get(pid)))
        elif pid := os.fork():
            exit_codes.pop(pid, None)
            print(pid)
        else:
            return request
    sys.exit()


def _become(start, env, log, cwd):
    os.setsid()
    with open(os.devnull, "rb") as nothing, open(log, "ab") as output:
        for stream, file in enumerate((nothing, output, output)):
            os.dup2(file.fileno(), stream)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.path[:0] = [cwd, *env["PYTHONPATH"].split(os.pathsep)]
    sys.argv = start
    runpy.run_module(start[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    for name in DEPENDENCIES:
        import_module(name)
    gc.freeze()
    _become(**_serve())
