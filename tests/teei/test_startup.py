import subprocess
import sys

import pytest

from tests.teei.programmes import bare_environment


@pytest.mark.parametrize("process", ["teei.wsgi", "celery -A teei beat", "celery -A teei worker"])
def test_without_its_database_a_process_refuses_to_start(process, postgres, redis_server):
    missing = f"{postgres.url.rpartition('/')[0]}/no_such_database"
    env = bare_environment(DATABASE_URL=missing, REDIS_URL=redis_server.url, JOBS_ARMED="*")
    ended = subprocess.run(
        [sys.executable, "-m", *process.split()], env=env, capture_output=True, text=True, timeout=60
    )
    assert ended.returncode != 0
    assert "Refusing to start without the database" in ended.stdout + ended.stderr
    assert "Traceback" not in ended.stderr
