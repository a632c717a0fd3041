"""Drives a running stack from outside, as a newcomer does."""

import os
import re
import signal
import subprocess
import time
from contextlib import contextmanager
from itertools import chain

import httpx

from teei.stack import trees
from teei.stack.ports import free_port

RUN_ID = r"[0-9a-f]{8}-[0-9a-f-]{27}"


def eventually(condition, seconds=400):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "The condition did not come true in time."
        time.sleep(0.2)
    return result


def bare_environment(**more):
    """Nothing that the test run itself has set, such as its settings module or its database."""
    return {name: os.environ[name] for name in ("PATH", "HOME", "LANG", "TMPDIR") if name in os.environ} | more


class Visitor:
    def __init__(self, site, admin_password, flower="", flower_password=""):
        self.site = httpx.Client(base_url=site, timeout=60, follow_redirects=True, trust_env=False)
        self.flower = httpx.Client(base_url=flower, timeout=60, auth=("admin", flower_password), trust_env=False)
        self.admin_password = admin_password

    def log_in(self):
        self.site.get("/admin/login/")
        form = {"username": "admin", "password": self.admin_password, "next": "/admin/"}
        page = self.site.post("/admin/login/", data=form | {"csrfmiddlewaretoken": self.site.cookies["csrftoken"]})
        assert page.url.path == "/admin/"

    def successes_in_flower(self):
        return self.flower.get("/api/tasks", params={"state": "SUCCESS"}).raise_for_status().json()

    def successes_in_the_admin(self):
        page = self.site.get("/admin/teei_jobs/run/", params={"state": "succeeded"}).raise_for_status()
        return re.findall(f"/run/({RUN_ID})/", page.text)

    def workers_in_flower(self):
        """What workers have told Flower about themselves, once that includes their settings."""
        page = self.flower.get("/api/workers", params={"refresh": 1})
        return page.text if '"conf"' in page.text else None

    def sees_a_run_succeed(self):
        self.log_in()
        if self.flower.base_url.host:
            task = next(iter(eventually(self.successes_in_flower).values()))
            run_id = re.search(RUN_ID, task["args"])[0]
        else:
            run_id = eventually(self.successes_in_the_admin)[0]
        page = self.site.get(f"/admin/teei_jobs/run/{run_id}/").raise_for_status()
        assert run_id in page.url.path  # The admin sends an unknown id back to its index.
        assert re.search(r"<title>\s*Succeeded", page.text)
        assets = re.findall(r'(?:href|src)="(/static/[^"]+)"', page.text)
        assert any("/admin/" not in asset for asset in assets)
        for asset in assets:
            self.site.get(asset).raise_for_status()


class Up:
    def __init__(self, process, output):
        self.process = process
        self.output = output

    def says(self, words):
        def said():
            assert self.process.poll() is None, self.output.read_text()
            return words in self.output.read_text()

        eventually(said)

    def visitor(self):
        logins = re.findall(r"(http://[\d.:]+)/\S*\s+user admin, password (\S+)", self.output.read_text())
        return Visitor(*chain(*logins))

    def press_ctrl_c(self):
        """Returns the processes that outlived it."""
        family = trees.family(self.process.pid)
        os.killpg(self.process.pid, signal.SIGINT)
        assert self.process.wait(120) == 0
        return [member for member in family if trees.is_alive(member)]


@contextmanager
def teei_up(teei, folder, env):
    output = folder / "up.txt"
    ports = ["--port", str(free_port()), "--flower-port", str(free_port())]
    with output.open("w") as file:
        process = subprocess.Popen(
            [*teei, "up", *ports], cwd=folder, env=env, stdout=file, stderr=file, start_new_session=True
        )
    try:
        up = Up(process, output)
        up.says("teei is up")
        yield up
    finally:
        process.terminate()
        process.wait(120)
