"""Projects that keep their tenant by their own means, on Django's own backend."""

import threading
from contextvars import ContextVar
from uuid import UUID

import pytest
from asgiref.local import Local
from celery import current_task
from django.core import checks
from django.core.cache import caches
from django.core.exceptions import ImproperlyConfigured
from django.db import connection

from teei.jobs.db import tenants
from teei.jobs.effects import keys
from tests.club.models import Member, Note
from tests.jobs.sweeps.helpers import call, greet, members, work
from tests.support import driver
from tests.support.unguarded import REMOVALS, replaced

REMOVALS["session settings"] = replaced("effects.sweeps.inheritance._settings_of", lambda _: {})

SETUPS = {
    "a schema": (
        "CREATE SCHEMA acme CREATE TABLE club_member (LIKE public.club_member);"
        "INSERT INTO acme.club_member VALUES (7, 'acme', 0)",
        "SET search_path = acme, public",
        "DROP SCHEMA acme CASCADE",
    ),
    "row security": (
        "INSERT INTO club_member (name, visits) VALUES ('acme', 0), ('bolt', 0);"
        "CREATE ROLE lodger IN ROLE pg_read_all_data, pg_write_all_data;"
        "ALTER TABLE club_member ENABLE ROW LEVEL SECURITY;"
        "CREATE POLICY own ON club_member USING (name = current_setting('app.tenant', true))",
        "SET app.tenant = 'acme'; SET ROLE lodger",
        "DROP POLICY own ON club_member; ALTER TABLE club_member DISABLE ROW LEVEL SECURITY; DROP ROLE lodger",
    ),
}


@pytest.fixture(params=SETUPS)
def in_acme(request, transactional_db):
    create, enter, drop = SETUPS[request.param]
    driver.sql(create)
    driver.sql(enter)
    yield
    connection.close()
    driver.sql(drop)


def sweep(fn):
    return call(lambda run: run.sweep(Member.objects, fn, concurrency=2))


def test_threads_have_the_settings_of_the_jobs_session(in_acme):
    sweep(greet)
    assert Note.texts() == ["acme"]


def test_without_them_they_do_other_rows(in_acme, remove_guard):
    Member.objects.filter(name="acme").update(id=10**9)  # So that the sweep's route takes in every row.
    remove_guard("session settings")
    sweep(greet)
    assert Note.texts() != ["acme"]


def test_a_thread_leaves_its_session_as_it_found_it_since_a_pool_may_keep_it(in_acme, monkeypatch):
    asked = "SELECT current_user, current_setting('search_path'), nullif(current_setting('app.tenant', true), '')"
    left = []

    def close_all():
        left.append(driver.sql(asked))
        connection.close()
        left.append(driver.sql(asked))
        connection.close()

    with monkeypatch.context() as patch:
        patch.setattr("django.db.connections.close_all", close_all)
        sweep(greet)
    assert left == [left[0]] * 4 != [driver.sql(asked)] * 4


@pytest.mark.versions
def test_threads_have_variables_locals_and_attributes_but_share_no_client(transactional_db, monkeypatch):
    members(1)
    variable, local, seen = ContextVar("tenant"), Local(), []
    variable.set("variable")
    local.tenant = "local"
    monkeypatch.setattr(connection, "tenant", "attribute", raising=False)
    monkeypatch.setattr(connection, "reconnect", connection.connect, raising=False)
    cache = caches["default"]

    def look(member):
        seen.extend([variable.get(), local.tenant, connection.tenant])
        seen.extend([caches["default"] is cache, hasattr(connection, "reconnect")])

    sweep(look)
    assert seen == ["variable", "local", "attribute", False, False]


@pytest.mark.versions
def test_threads_have_the_request_from_which_publish_hooks_pass_headers_on(worker):
    members(1)
    run = work(
        worker, lambda run: run.sweep(Member.objects, lambda _: Note.write(current_task.request.id), concurrency=2)
    )
    assert Note.texts() == [str(run.pk)]


def test_a_tenant_that_cannot_reach_the_threads_fails_the_sweep(transactional_db, settings):
    members(1)
    local = threading.local()
    local.tenant = "acme"
    settings.JOBS_KEY_SCOPE = lambda: getattr(local, "tenant", None)
    with pytest.raises(ImproperlyConfigured, match=r"'acme'.*threading\.local"):
        sweep(greet)
    assert Note.texts() == []


def test_scoped_keys_have_a_recipe_that_never_changes_and_meet_no_others(settings):
    def digest(tenant, key):
        settings.JOBS_KEY_SCOPE = lambda: tenant
        return keys.effect(key)

    assert digest(None, "booking:1") == digest("", "booking:1") == "5e275d52728f703c1d43e716330f8ada"
    assert digest("acme", "booking:1") == "0aed4664b12839c09f5a69991d3ac4f5"
    assert digest(7, "x") == digest("7", "x")
    pairs = [("a", "b:c"), ("a:b", "c"), (None, "a:b:c"), (0, "a:b:c"), (UUID(int=0), "c"), ("\ud800" * 99, "c")]
    assert len({digest(*pair) for pair in pairs}) == len(pairs)


@pytest.mark.parametrize("tenant", [Note(), True, 1.5, ("a",)])
def test_a_scope_whose_text_could_vary_is_refused(settings, tenant):
    settings.JOBS_KEY_SCOPE = lambda: tenant
    with pytest.raises(TypeError, match="JOBS_KEY_SCOPE"):
        keys.effect("x")


@pytest.mark.parametrize("value", ["", "acme", "tests.club.nothing", "tests.support.engine.UTC", ".a", True])
def test_a_scope_that_is_no_function_is_named_and_no_key_is_made_without_it(settings, value):
    settings.JOBS_KEY_SCOPE = value
    assert [message.id for message in checks.run_checks(tags=["jobs"]) if "SCOPE" in message.msg] == ["teei.E030"]
    with pytest.raises(ImproperlyConfigured, match="JOBS_KEY_SCOPE"):
        keys.effect("x")


def test_our_schema_is_looked_up_without_waiting_for_djangos_pool(db):
    pooled = connection.copy()
    pooled.settings_dict["OPTIONS"]["pool"] = {"max_size": -1}  # Any use of it raises.
    assert tenants._look_from_outside(pooled) == ("public", "public")


def test_an_entry_that_lists_its_tenants_is_told_what_to_do(settings):
    settings.CELERY_BEAT_SCHEDULE = {"p": {"task": "x", "schedule": 60, "tenant_schemas": ["acme"]}}
    (found,) = (message for message in checks.run_checks(tags=["jobs"]) if message.id == "teei.W006")
    assert "docs/tenants.md" in found.msg


@pytest.mark.parametrize("value", ["x-request-id", [1], None])
def test_tracing_headers_of_the_wrong_shape_are_named(settings, value):
    settings.JOBS_TRACING_HEADERS = value
    assert [message.id for message in checks.run_checks(tags=["jobs"]) if "TRACING" in message.msg] == ["teei.E001"]


def test_a_project_without_tenants_hears_of_none_and_its_queries_are_left_alone(db):
    assert not [message for message in checks.run_checks(tags=["jobs"]) if "tenant" in message.msg]
    assert connection.execute_wrappers == []


@pytest.mark.parametrize(
    "marked",
    [
        'SELECT "teei_jobs_run"."id" FROM @"teei_jobs_run" FOR UPDATE OF "teei_jobs_run"',
        "SELECT @teei_jobs_fence_v1(1) AS teei_jobs_held FROM @teei_jobs_ticket t, @teei_jobs_run r",
        "SELECT 'it''s teei_jobs_run', \"o'clock\" FROM @teei_jobs_run -- isn't teei_jobs_key\n, @teei_jobs_key",
        'SELECT teei_jobs_run.id FROM other.teei_jobs_run, "other"."teei_jobs_key", my_teei_jobs_run',
    ],
)
def test_only_the_names_of_our_tables_and_functions_get_their_schema(marked):
    assert tenants.qualified(marked.replace("@", ""), "home") == marked.replace("@", "home.")
