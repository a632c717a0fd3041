"""teei as other people get it: installed outside the checkout, from a wheel and from a git URL.

These need a package registry, which the test suite does not. The git URL installs the last commit.
"""

import json
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psycopg
import pytest

from teei.stack.processes import Command
from teei.stack.servers import Postgres, Redis
from tests.teei.stack.running import bare_environment, eventually, teei_up

ROOT = Path(__file__).resolve().parents[2]


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], cwd=ROOT, check=True)


def wheel(folder):
    uv("build", "--out-dir", folder)  # By way of the source archive, so that this is checked too.
    return next(folder.glob("*.whl"))


def git_url(folder):
    return f"git+{ROOT.as_uri()}"


def assert_nothing_was_left_out(venv):
    [packages] = venv.glob("lib/python*/site-packages")
    tracked = subprocess.check_output(["git", "ls-files", "jobs", "health", "teei", "templates"], cwd=ROOT, text=True)
    wanted = [f"teei/{name}" if name.startswith("templates/") else name for name in tracked.splitlines()]
    assert {"jobs/py.typed", "health/py.typed", "jobs/migrations/0001_initial.py"} <= set(wanted)
    assert [name for name in wanted if not (packages / name).exists()] == []


def assert_teei_up_works(venv, folder):
    with teei_up([venv / "bin/teei"], folder, bare_environment()) as up:
        up.visitor().sees_a_run_succeed()
        assert up.press_ctrl_c() == []


def assert_it_works_in_a_minimal_project(venv, folder):
    shutil.copytree(Path(__file__).parent / "project", folder)
    with ExitStack() as running:
        postgres = running.enter_context(Postgres(folder, options=["fsync=off"]))
        redis = running.enter_context(Redis(folder, persist=False))
        env = bare_environment(
            PYTHONPATH=str(folder),
            DJANGO_SETTINGS_MODULE="shop.settings",
            DATABASE_URL=postgres.url,
            REDIS_URL=redis.url,
        )

        def manage(*arguments):
            return subprocess.run([venv / "bin/django-admin", *arguments], env=env, stdout=subprocess.PIPE, text=True)

        assert manage("migrate").returncode == 0
        assert manage("health").returncode == 2  # Beat has never started.
        for name, *options in (["beat"], ["worker", "--concurrency=1", "--without-mingle"]):
            running.enter_context(Command(name, [venv / "bin/celery", "-A", "shop", name, *options], env, folder))
        database = running.enter_context(psycopg.connect(postgres.url, autocommit=True))

        def is_healthy():
            jobs = json.loads(manage("health", "--json").stdout)["jobs"]
            return [job["state"] for job in jobs if job["name"] == "restock"] == ["healthy"]

        eventually(lambda: database.execute("SELECT 1 FROM auth_group").fetchall())
        eventually(is_healthy)
        assert "restock" in manage("jobs", "list").stdout
        assert database.execute("SELECT count(*) FROM auth_group").fetchone() == (1,)


@pytest.mark.parametrize("source", [wheel, git_url])
def test_installed_from(source, tmp_path):
    venv = tmp_path / "a venv"
    uv("venv", "--python", sys.executable, venv)
    uv("pip", "install", "--python", venv, "--constraint", "scripts/constraints.txt", source(tmp_path / "dist"))

    assert_nothing_was_left_out(venv)
    assert_teei_up_works(venv, tmp_path)
    assert_it_works_in_a_minimal_project(venv, tmp_path / "project")
