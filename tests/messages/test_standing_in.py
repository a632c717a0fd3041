"""When a worker does an owner's sending, and what it leaves to the owner."""

import pytest

from teei.jobs.compat.rabbitmq import BLOCKED
from teei.jobs.delivery import stand_in
from teei.jobs.delivery.losses import MARK
from teei.jobs.ledger.nodes import Presence
from teei.jobs.models import Lease, Node
from tests.support.engine import SimulatedBeat

REFUSED = "ConnectionError: Connection refused."


def owner_with(broker_error):
    beat = SimulatedBeat()
    Presence(Node.Kind.BEAT, "simulated", Lease.objects.get().node).report(broker_error=broker_error)
    return beat


def stands_in():
    worker = stand_in.StandIn()
    worker.look(["celery"])
    return worker.is_needed


@pytest.mark.parametrize(
    ("broker_error", "patience", "expected"),
    [(REFUSED, 0, True), (REFUSED, 3600, False), ("", 0, False), (f"Stalled: {BLOCKED}", 0, False)],
)
def test_a_worker_stands_in_only_for_an_owner_that_has_been_cut_off_for_a_while(
    worker, monkeypatch, broker_error, patience, expected
):
    monkeypatch.setattr(stand_in, "CUT_OFF_AFTER", patience)
    owner_with(broker_error)
    assert stands_in() == expected


def test_the_sign_of_an_emptied_broker_is_left_for_the_owner_while_there_is_one(worker, broker, monkeypatch):
    monkeypatch.setattr(stand_in, "CUT_OFF_AFTER", 0)
    beat = owner_with(REFUSED)
    assert stands_in()
    assert not broker.exists(MARK)
    beat.vanish()
    assert stands_in()
    assert broker.exists(MARK)
