from contextlib import suppress
from uuid import uuid4

import pytest

from teei.jobs import db
from teei.jobs.models import Lease, Run
from teei.jobs.owner import lease
from teei.jobs.owner.lease import Deposed, OwnerLease
from tests.club.models import Note
from tests.faults.evidence import PROMISED, assert_one_run_for_each_slot, blocking, lease_of, left_open, ready
from tests.support.engine import LONG_AGO, entry
from tests.support.waiting import until


def test_a_frozen_owner_is_replaced_within_fifteen_seconds_and_stands_by_when_it_wakes(cluster):
    cluster.settings["CELERY_BEAT_SCHEDULE"] = {"often": entry(0.5)}
    beats = ready(cluster.beat(wait=False), cluster.beat(wait=False))
    until(Run.objects.exists)
    first, second = sorted(beats, key=lambda beat: not lease_of(beat))

    def replace(frozen, standby, frozen_at):
        since = until(lambda: lease_of(standby)).acquired_at
        assert since - frozen_at < PROMISED
        until(Run.objects.filter(slot__gt=since).exists)
        frozen.thaw()
        until(lambda: "Another beat has taken over the schedule" in frozen.output)
        until(Run.objects.filter(slot__gt=db.now()).exists)
        assert lease_of(standby).acquired_at == since

    # Inside its transaction, with a run inserted and its cursor about to move.
    with blocking(cluster, "SELECT FROM teei_jobs_cursor FOR UPDATE") as someone_is_stuck:
        assert someone_is_stuck().startswith("teei:owner:")
        frozen_at = db.now()
        first.freeze()
    replace(first, second, frozen_at)

    frozen_at = db.now()
    second.freeze()
    replace(second, first, frozen_at)
    assert_one_run_for_each_slot(0.5)


@pytest.fixture
def expired(transactional_db):
    """An owner whose lease ran out just after it last renewed it."""
    owner = OwnerLease(uuid4(), "old")
    assert owner.take()
    owner.renew()
    Lease.objects.update(expires_at=LONG_AGO)
    return owner


@pytest.mark.parametrize(("guarded", "written"), [(True, []), (False, ["scheduled"])])
def test_a_deposed_owner_commits_nothing_but_for_the_guard(expired, monkeypatch, guarded, written):
    monkeypatch.setattr(expired, "renew", lambda: None)  # It froze right after this step.
    if not guarded:
        monkeypatch.setattr(lease, "GUARD", "SELECT 1")
    assert OwnerLease(uuid4(), "new").take()
    with suppress(Deposed), expired.transaction():
        Note.write("scheduled")
    assert Note.texts() == written


@pytest.mark.parametrize(("evicting", "owner"), [(True, "new"), (False, "old")])
def test_an_open_transaction_would_block_the_takeover_if_nobody_ended_it(expired, monkeypatch, evicting, owner):
    monkeypatch.setattr(expired, "renew", lambda: None)
    if not evicting:
        monkeypatch.setattr(db, "end_transactions", lambda tag: None)
    standby = OwnerLease(uuid4(), "new")
    with left_open(expired.transaction()):
        assert not standby.take()
        if evicting:
            until(standby.take)
        assert not standby.take()
        assert Lease.objects.get().name == owner
