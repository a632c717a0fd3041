"""Tests that need the tenants' settings, and so a process of their own. test_tenants.py runs them all in one."""

import threading
from collections import Counter
from contextlib import ExitStack
from io import StringIO
from types import ModuleType
from unittest import mock

import django
import pytest
import redis
from asgiref.sync import sync_to_async
from celery import current_task, shared_task
from django.conf import settings
from django.core import checks, mail
from django.core.mail.backends.base import BaseEmailBackend
from django.core.management import CommandError, call_command, execute_from_command_line
from django.db import ProgrammingError, connection
from django.test import override_settings

from tests.tenants.celery import app

django.setup()

from django_tenants.utils import schema_context  # noqa: E402

from teei.jobs import GiveUp, job, operations, schedules  # noqa: E402
from teei.jobs.errors import Refused  # noqa: E402
from teei.jobs.ledger.open import reopen  # noqa: E402
from teei.jobs.models import Run  # noqa: E402
from teei.jobs.outbox import send_mail, send_task  # noqa: E402
from tests.club.models import Member, Note  # noqa: E402
from tests.jobs.examples import fire, minute  # noqa: E402
from tests.jobs.sweeps.helpers import bodies, by_pk, call, greet, members, scripted  # noqa: E402
from tests.support import driver  # noqa: E402
from tests.support.engine import SimulatedBeat, SimulatedWorker, clock_at  # noqa: E402
from tests.support.manual import snippet  # noqa: E402
from tests.support.unguarded import REMOVALS, replaced, without  # noqa: E402

TENANTS = ["acme", "bolt"]

REMOVALS["naming our schema"] = replaced("db.tenants.qualified", lambda sql, schema: sql)
REMOVALS["the backend's state"] = replaced("compat.surroundings.copy_backend_state", lambda *_: None)
REMOVALS["comparing tenants"] = replaced("db.tenants.current", lambda: "")


@pytest.fixture(autouse=True, params=[False, True], ids=["path for each query", "path once"])
def worker(request):
    client = redis.Redis.from_url(settings.CELERY_BROKER_URL)
    with client, override_settings(TENANT_LIMIT_SET_CALLS=request.param):
        yield SimulatedWorker(client)
        connection.set_schema_to_public()
        driver.forget_everything()
        driver.sql("".join(f"TRUNCATE {each}.club_note, {each}.club_member;" for each in TENANTS))
        client.flushall()
        driver.disconnect_from_broker()


@pytest.fixture
def scoped():
    """As the how-to says."""
    tenancy, chosen = ModuleType("club.tenancy"), {}
    exec(snippet("tenants.md", "def current_tenant"), vars(tenancy))
    exec(snippet("tenants.md", "JOBS_KEY_SCOPE ="), {}, chosen)
    with mock.patch.dict("sys.modules", {"club": tenancy, "club.tenancy": tenancy}), override_settings(**chosen):
        yield


def notes():
    found = {each: driver.sql(f"SELECT text FROM {each}.club_note ORDER BY text") for each in ["public", *TENANTS]}
    return {schema: [row["text"] for row in rows] for schema, rows in found.items() if rows}


def add_members(schema, count):
    """Each tenant's have the same primary keys."""
    driver.sql(
        f"INSERT INTO {schema}.club_member SELECT n, %(name)s || n, 0 FROM generate_series(1, %(count)s) n",
        name=f"{schema} ",
        count=count,
    )


def enqueue_in(tenant, body):
    bodies[:] = [body]
    with schema_context(tenant):
        return scripted.delay()


def meeting(threads):
    """So that every thread gets a row."""
    barrier = threading.Barrier(threads, timeout=30)
    return lambda member: (barrier.wait(), greet(member))


@job
def child(run):
    Note.write("child")


@shared_task
def plain():
    Note.write("plain")


def test_an_async_job_is_in_its_tenant_on_the_loop_and_off_it(worker, scoped):
    async def body(run):
        await Note.objects.acreate(text=f"sees {connection.schema_name}")
        await run.aonce("key", Note.write, "effect")
        await child.aenqueue()
        return run.idempotency_key() == await sync_to_async(run.idempotency_key)()

    handles = [enqueue_in(tenant, body) for tenant in TENANTS]
    worker.run_due()
    assert [handle.result for handle in handles] == [True, True]
    assert notes() == {tenant: ["child", "effect", f"sees {tenant}"] for tenant in TENANTS}


@job(drain=5)
def drained(run, text):
    run.once(text, Note.write, text)


@job(batch=5)
def batched(run, texts):
    Note.write("".join(texts))


def test_runs_go_together_only_with_their_own_tenants(worker, scoped):
    for text in "abc":
        for tenant in TENANTS:
            with schema_context(tenant):
                drained.enqueue(text), batched.enqueue(text)
    with mock.patch.multiple("teei.jobs.worker.groups.group", SLICE=60, ROUND=1e6):
        assert [len(worker.run_one_message()) for _ in range(4)] == [3] * 4
    assert notes() == {tenant: ["a", "abc", "b", "c"] for tenant in TENANTS}


# Flows


def test_a_flow_stays_in_its_tenant_and_a_child_goes_to_the_one_that_it_was_started_in(worker, scoped):
    def body(run):
        run.step("first", Note.write, "step")
        handles = [run.start(child)]
        with schema_context("bolt"):
            handles.append(run.start(child))
        run.wait(handles)
        run.step("last", Note.write, "step")

    handle = enqueue_in("acme", body)
    worker.run_due()
    assert (handle.outcome, notes()) == ("succeeded", {"acme": ["child", "step", "step"], "bolt": ["child"]})


# Sweeps


@pytest.mark.parametrize("concurrency", [1, 2])
def test_a_sweep_does_the_same_rows_with_threads_as_without(worker, concurrency):
    add_members("acme", 4)
    fn = meeting(concurrency)
    handle = enqueue_in("acme", lambda run: run.sweep(Member.objects, fn, key=by_pk, concurrency=concurrency)["done"])
    assert worker.run_due() == ["succeeded"]
    assert (handle.result, notes()) == (4, {"acme": ["acme 1", "acme 2", "acme 3", "acme 4"]})


def test_a_thread_has_the_tenant_itself_and_not_only_its_path(worker):
    add_members("acme", 1)
    seen = []
    enqueue_in("acme", lambda run: run.sweep(Member.objects, lambda _: seen.append(connection.tenant), concurrency=2))
    worker.run_due()
    assert [(tenant._meta.label, tenant.schema_name) for tenant in seen] == [("tenants.Tenant", "acme")]


def test_a_thread_that_did_not_get_the_tenant_fails_the_run(worker):
    add_members("acme", 2)
    handle = enqueue_in("acme", lambda run: run.sweep(Member.objects, greet, concurrency=2))
    with without("the backend's state"):
        worker.run_due()
    assert (handle.outcome, notes()) == ("failed", {})
    assert "concurrency=1" in Run.objects.get().reason


def test_without_either_guard_a_sweep_does_no_row_and_succeeds(worker):
    add_members("acme", 2)
    handle = enqueue_in("acme", lambda run: run.sweep(Member.objects, greet, concurrency=2))
    with without("the backend's state", "comparing tenants"):
        worker.run_due()
    assert (handle.outcome, notes()) == ("succeeded", {})


def test_a_row_is_looked_for_in_its_own_tenant_after_the_last_one_visited_another(worker):
    add_members("acme", 3)

    def report(member):
        with schema_context("bolt"):
            greet(member)

    enqueue_in("acme", lambda run: run.sweep(Member.objects, report))
    worker.run_due()
    assert notes() == {"bolt": ["acme 1", "acme 2", "acme 3"]}


# What a run starts


def test_what_a_run_enqueues_from_its_threads_has_its_tenant(worker):
    add_members("bolt", 1)

    def start(member):
        child.using(run_after=0.001).enqueue()
        send_task(plain.s(), key="plain")
        Note.write(current_task.request.get("_schema_name"))

    enqueue_in("bolt", lambda run: run.sweep(Member.objects, start, concurrency=2))
    assert worker.run_due() == ["succeeded"] * 3
    assert notes() == {"bolt": ["bolt", "child", "plain"]}


def test_the_outbox_sends_each_tenants_mail_from_its_schema(worker):
    class Backend(BaseEmailBackend):
        def send_messages(self, messages):
            Note.write(messages[0].subject)
            return 1

    for tenant in TENANTS:
        with schema_context(tenant):
            send_mail(mail.EmailMessage(tenant, to=["a@example.org"]), key=tenant)
    with mock.patch("teei.jobs.outbox.mail.get_connection", Backend):
        worker.run_due()
    assert notes() == {"acme": ["acme"], "bolt": ["bolt"]}


def test_the_how_tos_job_starts_a_run_for_each_tenant(worker, scoped):
    example = {"__name__": "club.tasks", "job": job, "tidy": child}
    exec(snippet("tenants.md", "def tidy_everywhere"), example)
    example["tidy_everywhere"].enqueue()
    worker.run_due()
    assert notes() == {"acme": ["child"], "bolt": ["child"]}


# Operators, and calls that make no message


def fails_once(run):
    Note.write(f"attempt {run.attempt}")
    if run.attempt == 1:
        raise GiveUp("not yet")


def test_an_operator_in_another_tenant_retries_a_run_in_its_own(worker):
    handle = enqueue_in("acme", fails_once)
    worker.run_due()
    with schema_context("bolt"):
        operations.retry(handle.id, who="someone")
    assert worker.run_due() == ["succeeded"]
    assert notes() == {"acme": ["attempt 1", "attempt 2"]}


def call_eagerly():
    with override_settings(CELERY_TASK_ALWAYS_EAGER=True):
        assert app.conf.task_always_eager
        scripted.delay()


def run_by_command():
    call_command("jobs", "run", scripted.name, stdout=StringIO(), stderr=StringIO())


def test_tenant_command_runs_a_job_in_its_tenant():
    execute_from_command_line(["manage.py", "tenant_command", "jobs", "run", child.name, "--schema=acme"])
    assert notes() == {"acme": ["child"]}


def fail_here(way):
    bodies[:] = [fails_once]
    with schema_context("acme"):
        with pytest.raises(Exception, match=r"not yet|failed\."):
            way()
        assert Note.texts() == ["attempt 1"]
    return Run.objects.get().pk


@pytest.mark.parametrize("way", [scripted, scripted.apply, call_eagerly, run_by_command])
def test_a_run_in_its_caller_has_the_callers_tenant_and_goes_on_in_no_other(worker, way):
    run_id = fail_here((lambda: way(throw=True)) if way == scripted.apply else way)
    hand_to_a_worker(run_id)
    assert worker.run_due() == ["failed"]
    assert "'acme'" in Run.objects.get().reason
    assert notes() == {"acme": ["attempt 1"]}


def hand_to_a_worker(run_id):
    """As happens when a dispatcher gets to it between two turns of its caller."""
    reopen([Run.objects.get(pk=run_id)])


def test_without_the_comparison_it_goes_on_in_the_public_schema(worker):
    with without("comparing tenants"):
        hand_to_a_worker(fail_here(scripted))
        worker.run_due()
    assert notes() == {"acme": ["attempt 1"], "public": ["attempt 2"]}


def test_it_is_retried_only_from_inside_its_tenant(worker):
    run_id = fail_here(scripted)
    with pytest.raises(Refused, match="'acme'"):
        operations.retry(run_id, who="someone")
    with schema_context("acme"), override_settings(JOBS_ARMED=[]):  # So that another process sends it.
        operations.retry(run_id, who="someone")
    assert worker.run_due() == ["succeeded"]
    assert notes() == {"acme": ["attempt 1", "attempt 2"]}


def test_a_manual_run_has_its_operators_tenant_whoever_sends_it(worker):
    with schema_context("acme"), mock.patch("teei.jobs.delivery.sending.send_now"):
        call_command("jobs", "run", child.name, "--enqueue", stdout=StringIO())
    worker.run_due()
    assert notes() == {"acme": ["child"]}


@pytest.mark.parametrize(("guards", "schema"), [((), "public"), (["comparing tenants"], "bolt")])
def test_a_slot_does_not_get_the_tenant_of_whoever_retries_it(worker, guards, schema):
    bodies[:] = [fails_once]
    fire(scripted)
    worker.run_due()
    with schema_context("bolt"), without(*guards):
        operations.retry(Run.objects.get(outcome="failed").pk, who="someone")
    worker.run_due()
    assert "attempt 2" in notes()[schema]


def test_a_periodic_task_has_the_tenant_in_its_headers(worker):
    fire(child, options={"headers": {"_schema_name": "acme"}})
    with pytest.raises(CommandError, match="--enqueue"):
        call_command("jobs", "run", "p")
    with schema_context("bolt"):
        call_command("jobs", "run", "p", "--enqueue", stdout=StringIO())
    worker.run_due()
    assert notes() == {"acme": ["child", "child"]}


@pytest.mark.parametrize(
    ("guards", "expected"),
    [((), {"acme": ["child"] * 2, "bolt": ["child"]}), (["comparing tenants"], {"public": ["child"]})],
)
def test_each_tenant_sets_and_removes_a_schedule_of_its_own(worker, guards, expected):
    beat = SimulatedBeat()
    with without(*guards):
        for tenant in TENANTS:
            with schema_context(tenant), clock_at(minute(0)):
                schedules.set("tidy", child, "* * * * *")
                assert not schedules.set("tidy", child, "* * * * *")
        beat.tick(minute(1)), worker.run_due()
        with schema_context("bolt"):
            assert schedules.remove("tidy")
    beat.tick(minute(2)), worker.run_due()
    assert notes() == expected


def test_a_caller_whose_connection_was_replaced_goes_on_in_its_tenant():
    connection.set_schema("acme")
    call(lambda run: connection.connection.close())
    Note.write("afterwards")
    assert notes() == {"acme": ["afterwards"]}


# Our tables


def everything(run):
    run.once("once", Note.write, "once")
    run.sweep(Member.objects, greet, key=by_pk, name="all", concurrency=2)
    run.sweep(Member.objects.exclude(name="teei_jobs_run's"), greet, name="some", limit=1)
    assert len(run.claim(Member.objects, limit=5)) == 1
    assert child.using(key=1).enqueue().outcome is None


@pytest.mark.parametrize("where", ["a worker", "the caller"])
def test_our_tables_are_found_from_a_path_that_lacks_their_schema(worker, scoped, where):
    add_members("acme", 1)

    def shut_in(run):
        connection.set_schema("acme", include_public=False)
        everything(run)

    if where == "a worker":
        enqueue_in("public", shut_in)
    else:
        call(shut_in)
        connection.set_schema_to_public()
    worker.run_due()
    assert list(Run.objects.values_list("outcome", flat=True)) == ["succeeded"] * 2
    assert notes() == {"acme": ["acme 1", "acme 1", "child", "once"]}


def test_a_tenants_own_copy_of_our_tables_gets_no_run(worker):
    with ExitStack() as stack:
        for table in ("teei_jobs_run", "teei_jobs_ticket"):
            driver.sql(f"CREATE TABLE acme.{table} (LIKE public.{table} INCLUDING ALL)")
            stack.callback(driver.sql, f"DROP TABLE acme.{table}")
        with schema_context("acme"):
            child.enqueue()
        assert worker.run_due() == ["succeeded"]


def test_unless_their_schema_is_named_they_are_not():
    connection.set_schema("acme", include_public=False)
    with without("naming our schema"), pytest.raises(ProgrammingError, match="teei_jobs"):
        child.enqueue()


# Keys


def use_every_kind_of_key():
    """Returns what each tenant got to do."""
    done = {}

    def body(run):
        for tenant in TENANTS:
            add_members(tenant, 1)
            with schema_context(tenant):
                done[tenant] = Counter(
                    once=run.once("2030-01", Note.write, "opened"),
                    enqueue=child.using(key=1).enqueue().created,
                    outbox=send_task(plain.s(), key="report:1").created,
                    claim=len(run.claim(Member.objects, limit=1)),
                    call=run.idempotency_key(1) not in calls,
                )
                calls.add(run.idempotency_key(1))

    calls = set()
    call(body)
    for tenant in TENANTS:
        with schema_context(tenant):
            done[tenant]["sweep"] = call(lambda run: run.sweep(Member.objects, greet, key=by_pk, concurrency=2))["done"]
    return {tenant: sorted(+kinds) for tenant, kinds in done.items()}


KINDS = ["call", "claim", "enqueue", "once", "outbox", "sweep"]


def test_by_default_one_tenants_keys_suppress_the_others_and_a_check_says_so():
    assert use_every_kind_of_key() == {"acme": KINDS, "bolt": []}
    assert "JOBS_KEY_SCOPE" in found()["teei.W030"].hint


def test_with_a_scope_each_tenant_has_its_own_keys(scoped):
    assert use_every_kind_of_key() == {"acme": KINDS, "bolt": KINDS}
    with schema_context("bolt"):
        assert not child.using(key=1).enqueue().created
    assert not found()


def test_the_how_tos_scope_keeps_the_keys_of_the_public_schema(request):
    assert child.using(key=1).enqueue().created
    request.getfixturevalue("scoped")
    assert not child.using(key=1).enqueue().created


def test_a_claim_on_a_shared_table_binds_every_tenant(scoped):
    members(1)
    claimed = []

    def body(run):
        for tenant in ["public", "cask"]:  # The latter has no table of members, and so sees the shared one.
            with schema_context(tenant):
                claimed.append(len(run.claim(Member.objects, limit=1)))

    call(body)
    assert claimed == [1, 0]


# Checks


def found():
    return {message.id: message for message in checks.run_checks(tags=["jobs"])}


@pytest.mark.parametrize("label", ["teei.jobs", "teei.health", "django_celery_beat"])
def test_a_check_names_an_app_whose_tables_must_be_shared(label):
    with override_settings(JOBS_KEY_SCOPE=None):
        assert not found()
        with override_settings(TENANT_APPS=["tests.club", label]):
            assert label in found()["teei.W031"].msg
        with override_settings(SHARED_APPS=[app for app in settings.SHARED_APPS if app != label]):
            assert label in found()["teei.W031"].msg
