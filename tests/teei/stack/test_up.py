import os
import signal
import subprocess
import sys

import httpx
import psutil
import pytest

from teei.stack import trees
from tests.teei.stack.running import bare_environment, eventually, teei_up

TEEI = [sys.executable, "-m", "teei.cli"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("up") / ("a long name with spaces " * 5).strip()
    path.mkdir(mode=0o700)
    return path


@pytest.fixture(scope="module")
def env(pytestconfig):
    return bare_environment(PYTHONPATH=str(pytestconfig.rootpath), CELERY_BROKER_URL="leftover://from-another-project")


def manage(folder, env, *arguments):
    return subprocess.run(
        [*TEEI, "manage", *arguments], cwd=folder, env=env, capture_output=True, text=True, check=True
    )


def listening_on(pid):
    connections = (each for member in trees.family(pid) for each in sockets_of(member))
    return {each.laddr.ip for each in connections if each.status == psutil.CONN_LISTEN}


def sockets_of(process):
    try:
        return process.net_connections("tcp")
    except (psutil.NoSuchProcess, psutil.AccessDenied):
        return []


def test_a_newcomers_first_and_second_start(folder, env):
    with teei_up(TEEI, folder, env) as up:
        visitor = up.visitor()
        visitor.sees_a_run_succeed()

        assert listening_on(up.process.pid) == {"127.0.0.1"}
        assert httpx.get(visitor.flower.base_url.join("/tasks"), trust_env=False).status_code == 401
        assert visitor.flower.post("/api/task/revoke/anything").status_code == 403
        secrets = [path.read_text().strip() for path in folder.glob(".teei/secrets/*")]
        shown = [eventually(visitor.workers_in_flower), *(log.read_text() for log in folder.glob(".teei/logs/*"))]
        assert visitor.admin_password in secrets
        assert not any(secret in text for secret in secrets for text in shown)

        os.kill(int((folder / ".teei/pids/redis.pid").read_text()), signal.SIGKILL)
        up.says("Started Redis again")

        manage(folder, env, "shell", "-c", "User.objects.update(first_name='Kept')")
        abandoned = trees.family(up.process.pid)
        up.process.kill()

    with teei_up(TEEI, folder, env) as up:
        assert not any(map(trees.is_alive, abandoned))
        visitor = up.visitor()
        visitor.log_in()
        assert "Kept" in visitor.site.get("/admin/").text

        assert up.press_ctrl_c() == []
