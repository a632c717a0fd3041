import pytest

from teei.common.meetings import Status
from teei.jobs.models import Ticket
from teei.tutoring.models import Booking, Learner, LifecycleEmail
from teei.tutoring.tasks import deliver_lifecycle_emails, win_back_learners
from tests.teei.programmes import DAY, booking, minutes, person, recipients

pytestmark = pytest.mark.django_db(transaction=True)


def last_seen(days_ago, **fields):
    return booking(-days_ago * DAY, learner=person(Learner, **fields), status=Status.ATTENDED).learner


def test_only_a_lapsed_learner_who_wants_news_is_won_back(delivered):
    lapsed = last_seen(40)
    last_seen(10), last_seen(200), last_seen(40, wants_news=False), person(Learner)
    booking(DAY, learner=last_seen(40))
    booking(-5 * DAY, learner=last_seen(40), status=Status.ATTENDED)
    win_back_learners()
    assert delivered() == []
    deliver_lifecycle_emails()
    assert recipients(delivered()) == [lapsed.email]


def test_each_lapse_gets_one_email():
    last_seen(80)
    win_back_learners()
    win_back_learners()
    assert LifecycleEmail.objects.count() == 1
    Booking.objects.update(starts_at=minutes(-40 * DAY), ends_at=minutes(-39 * DAY))
    win_back_learners()
    assert LifecycleEmail.objects.count() == 2


def test_an_email_that_is_no_longer_wanted_is_dropped(delivered):
    came_back, opted_out = last_seen(40), last_seen(40)
    win_back_learners()
    LifecycleEmail.objects.queue(opted_out, "welcome")
    booking(DAY, learner=came_back)
    Learner.objects.filter(pk=opted_out.pk).update(wants_news=False)
    deliver_lifecycle_emails()
    assert delivered() == []
    assert list(LifecycleEmail.objects.values_list("state", flat=True)) == ["dropped"] * 3


def test_the_words_are_those_of_the_moment_it_was_queued(delivered):
    LifecycleEmail.objects.queue(person(Learner, name="Before"), "welcome")
    Learner.objects.update(name="After")
    deliver_lifecycle_emails()
    assert "Hello Before," in delivered()[0].body


def test_a_slow_mail_server_can_hold_only_two_workers(worker):
    for _ in range(6):
        LifecycleEmail.objects.queue(person(Learner), "welcome")
    deliver_lifecycle_emails()
    assert set(Ticket.objects.values_list("lane", flat=True)) == {"mail"}
    worker.send()
    assert worker.redis.llen("celery") == 2
