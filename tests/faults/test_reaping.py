from datetime import timedelta

import pytest

from teei.jobs.models import Attempt
from tests.club.tasks import keyed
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
    driver.sql("CREATE ROLE humble IN ROLE pg_read_all_data, pg_write_all_data")
    try:
        with left_open(silent.transaction()):
            driver.sql("SET ROLE humble")
            assert [reap() for _ in range(3)] == [False] * 3
            assert caplog.text.count("GRANT pg_signal_backend") == 1
            driver.sql("RESET ROLE")
            until(reap)
    finally:
        driver.sql("RESET ROLE; DROP ROLE humble")
