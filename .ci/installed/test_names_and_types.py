"""The long and the short names of the built wheel, to Python and to both type checkers."""

import json
import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from installing import ROOT, site_packages

from teei.stack.servers import Postgres
from tests.teei.stack.running import bare_environment

pytestmark = pytest.mark.xdist_group("names and versions")
HERE = Path(__file__).resolve().parent

SETTINGS = """
import dj_database_url
from celery import Celery

SECRET_KEY = "for this check only"
DATABASES = {{"default": dj_database_url.config(default="postgres://nobody@%2Fnowhere/none")}}
INSTALLED_APPS = ["django.contrib.contenttypes", "django.contrib.auth", "django_celery_beat", *{apps}]
Celery().conf.beat_scheduler = {scheduler!r}
"""


@pytest.fixture(scope="module")
def python(wheel, install, tmp_path_factory):
    """An environment with the wheel, which borrows the other libraries from this one."""
    venv = tmp_path_factory.mktemp("borrowing") / "venv"
    python = install(venv, "--no-deps", wheel)
    (site_packages(venv) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return python


def own_packages(folder, *names):
    for name in names:
        (folder / name).mkdir(parents=True)
        (folder / name / "__init__.py").write_text("THEIRS = True\n")


def run(python, folder, *arguments, **env):
    env = bare_environment(DJANGO_SETTINGS_MODULE="settings", **env)
    done = subprocess.run([python, *arguments], cwd=folder, env=env, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def write_settings(folder, *apps, scheduler="teei.jobs.beat.Scheduler"):
    (folder / "settings.py").write_text(SETTINGS.format(apps=apps, scheduler=scheduler))


@pytest.mark.parametrize("prefix", ["", "teei."])
@pytest.mark.parametrize("where", ["wheel", "checkout"])
def test_both_names_are_the_same_modules_whichever_comes_first(python, tmp_path, prefix, where):
    write_settings(tmp_path, f"{prefix}jobs", f"{prefix}health", "django.contrib.admin")
    program = """if True:
        import django, importlib
        django.setup()
        names = "jobs jobs.beat jobs.outbox jobs.schedules jobs.testing jobs.admin health health.urls health.admin"
        for name in names.split():
            module = importlib.import_module(name)
            assert module is importlib.import_module(f"teei.{name}"), name
            assert module.__name__ == module.__spec__.name == f"teei.{name}", name
        assert importlib.util.find_spec("jobs.tasks") is None
    """

    assert run(python, tmp_path, "-c", program, PYTHONPATH=str(ROOT) if where == "checkout" else "") == (0, "")


def test_a_project_with_its_own_jobs_and_health_uses_the_long_names(python, tmp_path):
    own_packages(tmp_path, "jobs", "health")
    write_settings(tmp_path, "jobs", "health", "teei.jobs", "teei.health")
    program = """if True:
        import django, health, jobs
        from django.core.management import call_command
        from teei.jobs import job
        django.setup()
        call_command("check", fail_level="WARNING")
        call_command("migrate", verbosity=0)
        call_command("makemigrations", check=True)
        from django.contrib.auth.models import Group
        @job
        def stock(run):
            return run.once("shelf", Group.objects.create, name="shelf")
        assert (stock(), stock(), Group.objects.count()) == (True, False, 1)
        assert jobs.THEIRS and health.THEIRS
    """

    with Postgres(tmp_path, options=["fsync=off"]) as postgres:
        code, said = run(python, tmp_path, "-c", program, DATABASE_URL=postgres.url)

    assert code == 0, said
    assert run(python, tmp_path, "-m", "django", "watchdog", "--help")[0] == 0


def test_a_project_that_comes_after_site_packages_keeps_its_names(python, tmp_path):
    """As one that is installed as editable does. A folder of anything else takes no name."""
    own_packages(tmp_path / "src", "jobs")
    (tmp_path / "src/health").mkdir()
    program = "import sys; sys.path.append('src'); import jobs, health; print(jobs.THEIRS, health.__name__)"

    assert run(python, tmp_path, "-c", program) == (0, "True teei.health\n")


@pytest.mark.parametrize(
    ("own", "apps", "scheduler", "advice"),
    [
        ("health", ["jobs", "health"], "jobs.beat.Scheduler", "Add 'teei.health' to INSTALLED_APPS"),
        ("jobs", ["jobs", "health"], "teei.jobs.beat.Scheduler", "Add 'teei.jobs' to INSTALLED_APPS"),
        ("jobs", ["teei.jobs", "health"], "jobs.beat.Scheduler", "= 'teei.jobs.beat.Scheduler'"),
    ],
)
def test_a_check_names_a_short_name_that_is_hidden(python, tmp_path, own, apps, scheduler, advice):
    write_settings(tmp_path, *apps, scheduler=scheduler)
    assert "no issues" in run(python, tmp_path, "-m", "django", "check")[1]

    own_packages(tmp_path, own)
    _, said = run(python, tmp_path, "-m", "django", "check")

    assert "hides ours" in said
    assert advice in said


def mypy(python, folder):
    command = ["-m", "mypy", "--python-executable", python, "--no-error-summary", "long.py", "short.py"]
    _, said = run(sys.executable, folder, *command, MYPY_CACHE_DIR=str(python.parents[2] / "mypy"))
    return {(name, int(line)) for name, line in re.findall(r"^(\S+):(\d+): error", said, re.MULTILINE)}, said


def pyright(python, folder):
    command = ["-m", "pyright", "--pythonpath", python, "--outputjson", "long.py", "short.py"]
    _, said = run(sys.executable, folder, *command, PYRIGHT_PYTHON_IGNORE_WARNINGS="1")
    found = json.loads(said)["generalDiagnostics"]
    return {(os.path.basename(each["file"]), each["range"]["start"]["line"] + 1) for each in found}, said


@pytest.mark.parametrize("checker", [mypy, pyright])
@pytest.mark.parametrize("hidden", [False, True])
def test_a_type_checker_finds_each_mistake_and_nothing_else(python, tmp_path, checker, hidden):
    source = (HERE / "typed/calls.py").read_text()
    wrong = [number for number, line in enumerate(source.splitlines(), 1) if line.endswith("# wrong")]
    (tmp_path / "long.py").write_text(source)
    if hidden:
        own_packages(tmp_path, "jobs", "health")
        (tmp_path / "short.py").write_text("import health, jobs\nassert health.THEIRS and jobs.THEIRS\n")
    else:
        (tmp_path / "short.py").write_text(source.replace("from teei import", "import").replace("from teei.", "from "))

    found, said = checker(python, tmp_path)

    assert found == {(name, line) for name in ("long.py", "short.py")[: 1 if hidden else 2] for line in wrong}, said
