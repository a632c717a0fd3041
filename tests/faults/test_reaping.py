from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import timedelta

import pytest
from django.db import IntegrityError, transaction

from teei.jobs.models import Attempt
from tests.club.tasks import keyed
from tests.faults.databases import logged_in, roles
from tests.faults.evidence import left_open
from tests.support import driver, seams
from tests.support.waiting import until


@pytest.fixture
def silent(worker):
    """An attempt whose lease has run out."""
    hold = driver.start(keyed.enqueue("a").id, keyed)
    hold.let_lease_lapse()
    return hold


def reap():
    driver.reap()
    return Attempt.objects.exists()


@pytest.mark.parametrize(("back_for", "reaped"), [(9, False), (11, True)])
def test_no_attempt_is_reaped_until_the_database_has_been_back_for_a_whole_lease(silent, back_for, reaped):
    now = driver.now()
    driver.reap(now, reachable_since=now - timedelta(seconds=back_for))
    assert Attempt.objects.exists() == reaped


def test_a_role_that_may_not_end_a_frozen_transaction_is_told_what_to_grant(silent, tune, caplog):
    warning = seams.current("warning about a privilege")
    tune("warning about a privilege", type(warning)(warning.activity))  # One that has not been given yet.
    with roles() as login, left_open(silent.transaction()):
        with logged_in(login):
            assert [reap() for _ in range(3)] == [False] * 3
        assert caplog.text.count("GRANT pg_signal_backend") == 1
        until(reap)


def test_the_privilege_is_the_login_roles_and_the_caller_keeps_the_role_that_it_assumed(silent):
    with roles() as theirs, roles() as ours, ExitStack() as frozen:
        driver.sql(f"ALTER ROLE {ours['USER']} INHERIT; GRANT pg_signal_backend TO {ours['USER']}")
        with logged_in(theirs):
            frozen.enter_context(left_open(silent.transaction()))
        with logged_in(ours):
            with transaction.atomic():
                assert not reap()
                assert driver.sql("SELECT current_user::text AS who") == [{"who": ours["OPTIONS"]["assume_role"]}]
            until(reap)


@pytest.mark.parametrize("guarded", [True, False])
def test_a_frozen_transaction_is_found_from_one_that_looked_before_it_began(silent, remove_guard, guarded):
    remove_guard(*([] if guarded else ["a fresh list of sessions"]))
    with transaction.atomic():
        driver.sql("SELECT count(*) FROM pg_stat_activity")
        with left_open(silent.transaction()):
            assert not reap()
            if guarded:
                until(reap)
            else:
                assert not any(reap() for _ in range(3))


@pytest.mark.parametrize("guarded", [True, False])
def test_an_attempt_that_cannot_be_ended_keeps_no_other_from_being_reaped(silent, remove_guard, guarded):
    remove_guard(*([] if guarded else ["reaping one by one"]))
    other = driver.start(keyed.enqueue("b").id, keyed)
    other.let_lease_lapse()
    with transaction.atomic():
        driver.sql(f"ALTER TABLE teei_jobs_attempt ADD CHECK (run_id <> '{silent.run_id}')")
        with suppress(IntegrityError):
            driver.reap()
        assert driver.attempts(other.run_id) == [(1, "lost")] * guarded
        transaction.set_rollback(True)


@pytest.mark.parametrize("guarded", [True, False])
@pytest.mark.parametrize(("ending", "guard"), [("fail", "timing an attempt's end"), ("give_up", "timing a run's end")])
def test_an_attempt_ends_after_the_commit_that_its_ending_waited_for(silent, remove_guard, ending, guard, guarded):
    remove_guard(*([] if guarded else [guard]))
    with ThreadPoolExecutor(1) as elsewhere:
        with left_open(silent.transaction()):
            elsewhere.submit(getattr(silent, ending))
            until(lambda: driver.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
            still_open_at = driver.now()
        elsewhere.submit(driver.disconnect)
    assert (Attempt.objects.get().ended_at > still_open_at) == guarded
