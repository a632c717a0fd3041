from uuid import uuid4

import pytest
from django.db import IntegrityError, connection
from django.utils import timezone

from teei.jobs.testing import assert_once, run_job
from teei.probes.models import Round, Server, Snapshot
from teei.probes.tasks import finish_round, probe_round


@pytest.fixture
def only_claims_guard(transactional_db):
    """The unique constraint would hide whether the claims work, and keep the control from showing a double."""
    [constraint] = Snapshot._meta.constraints
    with connection.schema_editor() as editor:
        editor.remove_constraint(Snapshot, constraint)
    yield
    Snapshot.objects.all().delete()
    with connection.schema_editor() as editor:
        editor.add_constraint(Snapshot, constraint)


def snapshots_and_servers_still_due():
    return Snapshot.objects.count(), Server.objects.due(timezone.now()).count()


def test_a_round_stores_each_snapshot_once(add_servers, only_claims_guard):
    add_servers(2)

    assert_once(probe_round, count=snapshots_and_servers_still_due, expected=(2, 0))


def test_so_does_the_follow_up_of_a_round_that_was_cut_short(add_servers, only_claims_guard):
    round = Round.objects.create(pk=uuid4(), started_at=timezone.now())
    round.servers.set(add_servers(2))

    assert_once(finish_round, args=[str(round.pk)], count=snapshots_and_servers_still_due, expected=(2, 0))


def test_the_database_too_refuses_a_second_snapshot_for_a_due_time(add_servers):
    add_servers(1)
    run_job(probe_round)
    copy = Snapshot.objects.get()
    copy.pk = None

    with pytest.raises(IntegrityError, match="probes_one_snapshot_per_due_time"):
        copy.record()
