import subprocess
import sys
from collections import Counter

import pytest

from teei.jobs.models import Run
from tests.support import driver
from tests.support.cluster import ROOT

TENANTS, ROUNDS = ["acme", "bolt"], 8


@pytest.fixture
def cluster(cluster):
    cluster.project = "tests.tenants"
    cluster.settings["CELERY_IMPORTS"] = ["tests.support.unguarded"]
    driver.sql("CREATE TABLE tenants_tenant (id bigserial PRIMARY KEY, schema_name text)")
    for tenant in TENANTS:
        driver.sql("INSERT INTO tenants_tenant (schema_name) VALUES (%(tenant)s)", tenant=tenant)
        tables = [f"CREATE TABLE {name} (LIKE public.{name} INCLUDING ALL)" for name in ("club_note", "club_member")]
        driver.sql(f"CREATE SCHEMA {tenant} {' '.join(tables)}")
    yield cluster
    for member in cluster.members:
        member.kill()
    driver.sql(f"DROP TABLE tenants_tenant; DROP SCHEMA {', '.join(TENANTS)} CASCADE")


def notes_in(schema):
    return Counter(row["text"] for row in driver.sql(f"SELECT text FROM {schema}.club_note"))


def run_everything(cluster, **settings):
    worker = cluster.worker(wait=False, **settings)
    caller = [sys.executable, "-m", "tests.tenants.calls", *TENANTS * ROUNDS]
    subprocess.run(caller, env=cluster.environment(settings), check=True, timeout=60)
    worker.wait_for(lambda: not Run.objects.filter(outcome=None).exists())
    assert list(Run.objects.values_list("outcome", flat=True)) == ["succeeded"] * 3 * ROUNDS * len(TENANTS)


@pytest.mark.parametrize("sets_the_path_once", [False, True])
def test_every_attempt_runs_in_the_schema_of_the_tenant_that_enqueued_it(cluster, sets_the_path_once):
    run_everything(cluster, TENANT_LIMIT_SET_CALLS=sets_the_path_once)
    assert notes_in("public") == {}
    for tenant in TENANTS:
        expected = {f"{tenant} attempt": 4 * ROUNDS, f"{tenant} effect": 3 * ROUNDS, f"{tenant} handler": ROUNDS}
        assert notes_in(tenant) == expected


def test_without_its_stored_headers_a_run_strays_into_the_public_schema(cluster):
    run_everything(cluster, WITHOUT=["stored headers"])
    assert notes_in("public")["acme effect"] > 0


def test_sweeps_operators_and_keys_keep_to_their_tenant(cluster):
    alone = ["--noconftest", "-p", "no:django", "-p", "no:cacheprovider", "-o", "addopts=--import-mode=importlib"]
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", *alone, "tests/tenants/scenes.py"]
    done = subprocess.run(command, env=cluster.environment({}), cwd=ROOT, capture_output=True, text=True, timeout=300)
    print(done.stdout, done.stderr)
    assert done.returncode == 0
