"""teei as other people get it: installed outside the checkout, from a wheel and from a git URL.

These need a package registry, which the test suite does not. The git URL installs the last commit.
"""

import json
import re
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path
from zipfile import ZipFile

import psycopg
import pytest
from installing import ROOT, site_packages, uv

from teei.stack.processes import Command
from teei.stack.servers import Postgres, Redis
from tests.teei.stack.running import bare_environment, eventually, teei_up

pytestmark = pytest.mark.xdist_group("installs")
EXTRA = {"flower", "gunicorn", "sentry_sdk", "whitenoise"}


def installed(venv):
    return {path.name for path in site_packages(venv).iterdir()}


def assert_nothing_was_left_out(venv):
    packages = site_packages(venv)
    tracked = subprocess.check_output(["git", "ls-files", "jobs", "health", "teei", "templates"], cwd=ROOT, text=True)
    wanted = [f"teei/{name.removeprefix('teei/')}" for name in tracked.splitlines()]
    assert {"teei/jobs/py.typed", "teei/health/py.typed", "teei/jobs/migrations/0001_initial.py"} <= set(wanted)
    assert [name for name in wanted if not (packages / name).exists()] == []


def assert_teei_up_works(venv, folder, *, with_extra):
    folder.mkdir()
    with teei_up([venv / "bin/teei"], folder, bare_environment(WORKER_CONCURRENCY="1")) as up:
        visitor = up.visitor()
        visitor.sees_a_run_succeed()
        assert ("gunicorn" in visitor.site.get("/").headers["Server"]) == with_extra
        assert ('pip install "flower' in up.output.read_text()) != with_extra
        assert "/admin/" not in (folder / ".teei/logs/web.log").read_text()  # Some addresses are secrets.
        assert up.press_ctrl_c() == []


def assert_production_names_what_it_lacks(venv):
    required = {"SECRET_KEY": "s", "DATABASE_URL": "postgres://%2Fnowhere/x", "REDIS_URL": "redis+socket:///nowhere"}

    def last_words(module, **env):
        command = [venv / "bin/python", "-c", f"import {module}"]
        done = subprocess.run(
            command, cwd=venv, env=bare_environment(**required, **env), capture_output=True, text=True
        )
        return done.stderr.strip().rpartition("\n")[2]

    assert last_words("teei.settings") == ""
    assert "static files needs whitenoise" in last_words("teei.wsgi")
    assert "SENTRY_DSN needs sentry-sdk" in last_words("teei.settings", SENTRY_DSN="http://key@127.0.0.1/1")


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


@pytest.fixture
def venv(tmp_path):
    return tmp_path / "a venv"


@pytest.mark.parametrize("source", ["wheel", "git_url"])
def test_installed_from(source, wheel, install, venv, tmp_path):
    url = wheel.as_uri() if source == "wheel" else f"git+{ROOT.as_uri()}"
    install(venv, "--constraint", "scripts/constraints.txt", f"teei @ {url}")
    assert_nothing_was_left_out(venv)
    assert not installed(venv) & {*EXTRA, "dj_database_url"}
    assert_teei_up_works(venv, tmp_path / "plain", with_extra=False)
    if source == "wheel":
        assert_production_names_what_it_lacks(venv)
    else:
        assert_it_works_in_a_minimal_project(venv, tmp_path / "project")

    install(venv, "--constraint", "scripts/constraints.txt", f"teei[site] @ {url}")
    assert installed(venv) >= EXTRA
    assert_teei_up_works(venv, tmp_path / "site", with_extra=True)


def test_what_the_dockerfile_copies_is_enough_for_the_requirements_file(install, venv, tmp_path):
    copies = re.findall(r"^COPY (?!--from)(.*) \S+$", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    archive = subprocess.check_output(["tar", "-c", *" ".join(copies).split()], cwd=ROOT)
    (source := tmp_path / "source").mkdir()
    subprocess.run(["tar", "-x"], input=archive, cwd=source, check=True)

    install(venv, "--requirement", "requirements.txt", cwd=source)

    assert_nothing_was_left_out(venv)
    assert installed(venv) >= EXTRA


def test_a_zip_file_of_the_repository_gives_a_wheel_with_the_library(tmp_path):
    """Unpacked as pip does it, which turns each link into a plain file."""
    subprocess.run(["git", "archive", "--output", tmp_path / "main.zip", "HEAD"], cwd=ROOT, check=True)
    shutil.unpack_archive(tmp_path / "main.zip", tmp_path / "main")

    uv("build", "--wheel", "--out-dir", tmp_path, tmp_path / "main")

    with ZipFile(next(tmp_path.glob("*.whl"))) as built:
        assert {"teei/jobs/migrations/0001_initial.py", "teei/health/py.typed"} <= set(built.namelist())
