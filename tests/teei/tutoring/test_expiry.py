from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.db import connection, transaction

from teei.common.meetings import Meeting, Status
from teei.tutoring.models import Booking, Learner, Opening
from teei.tutoring.tasks import expire_requests
from tests.support.waiting import until
from tests.teei.programmes import fresh, person, queued_mail, recipients, someone_waits_for_a_lock, unanswered

pytestmark = pytest.mark.django_db(transaction=True)


def test_an_unanswered_request_is_declined_freed_and_told_to_both_once(delivered):
    late, in_time = unanswered(), unanswered(answer_in=5)
    expire_requests()
    expire_requests()
    assert (fresh(late).status, fresh(in_time).status) == (Status.DECLINED, Status.REQUESTED)
    assert [opening.held_for for opening in Opening.objects.order_by("pk")] == [None, in_time]
    assert recipients(delivered()) == [late.learner.email, late.tutor.email]


def test_an_accept_that_comes_too_late_is_refused():
    as_the_tutor_saw_it = unanswered()
    expire_requests()
    assert not as_the_tutor_saw_it.accept()
    assert fresh(as_the_tutor_saw_it).status == Status.DECLINED


def expire_during_an_accept():
    """Expiry reads the request, and is at its UPDATE, before the accept commits."""

    def expire():
        try:
            expire_requests()
        finally:
            connection.close()

    booking = unanswered()
    with ThreadPoolExecutor(1) as pool:
        with transaction.atomic():
            assert booking.accept()
            expiry = pool.submit(expire)
            until(someone_waits_for_a_lock)
        expiry.result()
    return fresh(booking).status, Opening.objects.get().held_for == booking, queued_mail()


def test_an_accept_at_the_same_moment_wins():
    assert expire_during_an_accept() == (Status.CONFIRMED, True, 2)


def test_without_the_condition_expiry_undoes_the_accept(monkeypatch):
    def change_regardless(self, expected, **values):
        vars(self).update(values)
        return self.row.update(**values)

    monkeypatch.setattr(Meeting, "change", change_regardless)
    assert expire_during_an_accept() == (Status.DECLINED, False, 4)


def expire_after_the_opening_was_given_away():
    late = unanswered(predates_rules=True)
    other = Booking.draft(late.tutor, person(Learner), late.starts_at)
    other.save()
    Opening.objects.update(held_for=other)
    expire_requests()
    return Opening.objects.get().held_for == other


def test_an_opening_now_held_for_another_booking_stays_held():
    assert expire_after_the_opening_was_given_away()


def test_freeing_by_time_would_take_it_from_the_other_booking(monkeypatch):
    def free_by_time(self):
        Opening.objects.filter(tutor=self.tutor, starts_at=self.starts_at).update(held_for=None)

    monkeypatch.setattr(Booking, "free_opening", free_by_time)
    assert not expire_after_the_opening_was_given_away()


def test_a_held_opening_cannot_be_requested_again():
    unanswered()
    assert Opening.objects.get().request(person(Learner)) is None
    assert Booking.objects.count() == 1


@pytest.mark.parametrize(("later_by", "free"), [(-45, True), (-44, False), (44, False), (45, True)])
def test_an_opening_that_overlaps_a_held_one_cannot_be_requested(later_by, free):
    held = unanswered()
    nearby = Opening.objects.create(tutor=held.tutor, starts_at=held.starts_at + timedelta(minutes=later_by))
    assert bool(nearby.request(person(Learner))) == free
