from datetime import timedelta

import pytest
from celery import current_app

from teei.jobs import db, fence
from teei.jobs.ledger import reaping
from teei.jobs.models import Attempt, Ticket
from teei.jobs.outage import Outage
from teei.jobs.owner import candidate
from teei.jobs.owner.candidate import Candidate
from tests.club.tasks import keyed
from tests.faults.evidence import left_open
from tests.support.engine import LONG_AGO, claim
from tests.support.waiting import until


@pytest.fixture
def silent(worker):
    """An attempt whose lease has run out."""
    hold = claim(keyed.enqueue("a").id, keyed)
    Ticket.objects.update(lease_until=LONG_AGO)
    return hold


def reap():
    now = db.now()
    with db.atomic():
        reaping.reap(reaping.expired(now, LONG_AGO), now)
    return Attempt.objects.exists()


@pytest.mark.parametrize(("back_for", "reaped"), [(9, False), (11, True)])
def test_no_attempt_is_reaped_until_the_database_has_been_back_for_a_whole_lease(silent, back_for, reaped):
    now = db.now()
    assert bool(reaping.expired(now, now - timedelta(seconds=back_for))) == reaped


@pytest.mark.parametrize(("unseen_for", "is_outage"), [(1, False), (60, True)])
def test_a_database_that_hung_without_restarting_counts_as_having_been_away(worker, monkeypatch, unseen_for, is_outage):
    beat = Candidate(current_app._get_current_object())
    start = db.now() + timedelta(hours=1)
    for seconds in (0, unseen_for):
        clock = f"SELECT '{start}'::timestamptz + interval '{seconds} s' AS now, '{LONG_AGO}'::timestamptz AS up_since"
        monkeypatch.setattr(candidate, "CLOCK", clock)
        now, reachable_since = beat._look()
    assert reachable_since == (now if is_outage else LONG_AGO)


def test_a_role_that_may_not_end_a_frozen_transaction_is_told_what_to_grant(silent, monkeypatch, caplog):
    monkeypatch.setattr(reaping, "_privilege", Outage(reaping._privilege.activity))
    db.rows("CREATE ROLE humble IN ROLE pg_read_all_data, pg_write_all_data")
    try:
        with left_open(fence.transaction(silent)):
            db.rows("SET ROLE humble")
            assert [reap() for _ in range(3)] == [False] * 3
            assert caplog.text.count("GRANT pg_signal_backend") == 1
            db.rows("RESET ROLE")
            until(reap)
    finally:
        db.rows("RESET ROLE; DROP ROLE humble")
