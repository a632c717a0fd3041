from teei.evenhall.models import Change, Referral
from teei.evenhall.tasks import sync
from teei.jobs.testing import assert_once


def test_a_days_sync_moves_each_referral_once(partner):
    def moves():
        return Change.objects.count(), Referral.objects.filter(status="enrolled").count()

    assert_once(sync, count=moves, expected=(6, 6))
