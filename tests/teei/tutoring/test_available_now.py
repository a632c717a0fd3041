from contextlib import suppress
from threading import Barrier, Lock

import pytest

from teei.jobs import GiveUp
from teei.jobs.models import Run
from teei.jobs.policies import registry
from teei.jobs.worker.attempt import Attempt
from teei.operations.models import FeatureFlag
from teei.tutoring.models import Learner, Notice, PushMessage, Tutor
from teei.tutoring.tasks import announce, retry_pushes
from tests.teei.programmes import last_run, minutes, person, recipients

pytestmark = pytest.mark.django_db(transaction=True)


def notice(phones):
    tutor = person(Tutor)
    tutor.followers.set([person(Learner, device=f"phone-{n}") for n in range(phones)])
    return Notice.objects.create(tutor=tutor)


def states():
    return sorted(PushMessage.objects.values_list("state", flat=True))


def test_followers_get_a_push_or_else_an_email(stand_ins, delivered):
    now, no_phone = notice(2), person(Learner)
    now.tutor.followers.add(no_phone, person(Learner, wants_news=False, device="opted-out"))
    person(Learner, device="not-a-follower")
    announce(str(now.pk))
    assert sorted(push["device"] for push in stand_ins.push.messages.values()) == ["phone-0", "phone-1"]
    assert recipients(delivered()) == [no_phone.email]


def test_with_push_off_everyone_gets_an_email(stand_ins, delivered):
    FeatureFlag.objects.create(feature="push", on=False)
    announce(str(notice(2).pk))
    assert (len(delivered()), stand_ins.push.messages) == (2, {})


def test_four_are_in_flight_and_never_more(stand_ins):
    four, lock, flying, peaks = Barrier(4, timeout=10), Lock(), [], []

    def answer(*request):
        with lock:
            flying.append(request)
            peaks.append(len(flying))
        four.wait()
        flying.remove(request)
        return 200, {}

    stand_ins.push.answer = answer
    announce(str(notice(12).pk))
    assert (max(peaks), states()) == (4, ["sent"] * 12)


def test_what_the_budget_leaves_goes_on_later(stand_ins, worker, monkeypatch):
    assert registry.policy(announce.name).budget == 240
    handle = announce.enqueue(str(notice(12).pk))
    with monkeypatch.context() as patch:
        patch.setattr(Attempt, "remaining", property(lambda self: 0 if stand_ins.push.messages else 240))
        worker.deliver(worker.fetch())
    assert 0 < len(states()) < 12
    assert Run.objects.get(pk=handle.id).outcome is None
    worker.drain()
    assert (states(), Run.objects.get(pk=handle.id).outcome) == (["sent"] * 12, "succeeded")


def test_nobody_is_told_once_the_notice_is_over_or_withdrawn(stand_ins):
    late = notice(2)
    Notice.objects.update(until=minutes(-1))
    announce(str(late.pk))
    Notice.objects.all().delete()
    announce(str(late.pk))
    assert stand_ins.push.messages == {}


def test_a_failed_push_is_retried_under_the_same_name(stand_ins):
    paths, statuses = [], iter([503, 503, 200])
    stand_ins.push.answer = lambda method, path, body: (paths.append(path) or next(statuses), {})
    announce(str(notice(1).pk))
    retry_pushes()
    assert (states(), last_run(retry_pushes).outcome) == (["failed"], "degraded")
    retry_pushes()
    retry_pushes()
    assert (states(), last_run(retry_pushes).outcome) == (["sent"], "succeeded")
    assert paths == [paths[0]] * 3


def test_a_push_is_abandoned_when_its_moment_is_gone(stand_ins, delivered):
    calls = []
    stand_ins.push.answer = lambda *request: (calls.append(request) or 503, {})
    announce(str(notice(1).pk))
    Notice.objects.update(until=minutes(-1))
    retry_pushes()
    assert (states(), len(calls), delivered()) == (["abandoned"], 1, [])


@pytest.mark.parametrize("because", ["device gone", "flag off", "URL unset", "token removed", "time running out"])
def test_a_follower_whom_push_cannot_reach_gets_one_email(stand_ins, settings, inbox, because):
    stand_ins.push.answer = lambda *request: (410 if because == "device gone" else 503, {})
    announce(str(notice(1).pk))
    match because:
        case "flag off":
            FeatureFlag.objects.create(feature="push", on=False)
        case "URL unset":
            settings.PUSH_URL = ""
        case "token removed":
            Learner.objects.update(device="")
        case "time running out":
            Notice.objects.update(until=minutes(25))
    for _ in range(2):
        with suppress(GiveUp):
            retry_pushes()
    assert ["available for a lesson now" in message["Subject"] for message in inbox(Learner.objects.get())] == [True]
    assert states() == ["mailed"]
