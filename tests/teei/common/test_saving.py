"""A form that is saved twice, late, or while a job changes its row."""

from functools import partial

import pytest

from teei.evenhall.models import Referral, Sync
from teei.evenhall.models import Status as Stage
from teei.jobs.testing import enqueued
from teei.mentorship.models import Mentee, Mentor, Session
from teei.operations.models import FeatureFlag
from teei.services.video import Video
from teei.tutoring.models import Learner, Notice, Opening, Recording, RecurringBooking, Tutor
from teei.tutoring.tasks import announce, delete_recordings
from tests.teei.programmes import DAY, booking, fresh, minutes, person, times
from tests.teei.staff import address, at_once

NEW = {
    Notice: lambda: {"tutor": person(Tutor)},
    Referral: lambda: {"learner": "Olena", "course": "Care work"},
    RecurringBooking: lambda: {"tutor": person(Tutor), "learner": person(Learner), "first_lesson": minutes(60 * DAY)},
    Opening: lambda: {"tutor": person(Tutor), "starts_at": minutes(DAY)},
    Session: lambda: {"mentor": person(Mentor), "mentee": person(Mentee), **times(DAY)},
    Tutor: lambda: {"name": "Kari", "email": "kari@example.test"},
}


@pytest.mark.parametrize("model", NEW)
def test_a_double_click_on_save_adds_one_row(staff, model):
    click = partial(staff.open(address(model, "add")), **NEW[model]())
    pages = [at_once(click, click), click()]
    assert (model.objects.count(), ["already" in page for page in pages]) == (1, [True, True])
    assert len(enqueued(announce)) == (model is Notice)


def test_without_the_turn_at_the_form_a_double_click_adds_two(staff, monkeypatch):
    monkeypatch.setattr("teei.common.admin.SiteAdmin.take_turn", lambda self: None)
    click = partial(staff.open(address(Notice, "add")), tutor=person(Tutor))
    at_once(click, click)
    assert Notice.objects.count() == 2


def test_a_tutor_whose_notice_is_over_can_have_another_and_the_old_one_stays_over(staff):
    old = Notice.objects.create(tutor=person(Tutor), until=minutes(-1))
    staff.add(Notice, tutor=old.tutor)
    staff.edit(old, until=minutes(30))
    assert (Notice.objects.count(), fresh(old).is_over()) == (2, True)


def saved_after_a_sync(staff, **typed):
    referral = Referral.objects.create(learner="Olena", course="Care work")
    save = staff.open(address(referral, "change"))
    Sync.begin(minutes(0)).finish({str(referral.reference): Stage.ENROLLED})
    save(course="Bookkeeping", **typed)
    return Referral.objects.values_list("course", "status").get()


def test_a_referral_form_that_was_opened_before_a_sync_does_not_undo_it(staff):
    assert saved_after_a_sync(staff) == ("Bookkeeping", "enrolled")


def test_a_status_that_staff_chose_stands(staff):
    assert saved_after_a_sync(staff, status="withdrawn") == ("Bookkeeping", "withdrawn")


def test_without_knowing_what_it_showed_the_form_undoes_the_sync(staff, monkeypatch):
    monkeypatch.setattr("teei.common.forms.EditForm.remembers", lambda self: False)
    assert saved_after_a_sync(staff) == ("Bookkeeping", "referred")


def test_an_old_form_does_not_undo_a_colleagues_edit(staff):
    learner, first, second = person(Learner, time_zone="Europe/Kyiv"), person(Tutor), person(Tutor)
    learner.follows.add(first)
    save = staff.open(address(learner, "change"))
    staff.edit(learner, wants_news=False, follows=[second.pk], time_zone="Europe/Oslo")
    save(email=" New@Example.test ")
    now = fresh(learner)
    assert (now.email, now.wants_news, str(now.time_zone)) == ("new@example.test", False, "Europe/Oslo")
    assert list(now.follows.all()) == [second]


def test_an_old_list_of_flags_does_not_switch_a_feature_back_on(staff):
    FeatureFlag.objects.create(feature="digest"), FeatureFlag.objects.create(feature="push")
    save = staff.open(address(FeatureFlag))
    FeatureFlag.objects.filter(feature="push").update(on=False)
    save(**{"form-0-on": False, "_save": "Save"})
    assert list(FeatureFlag.objects.values_list("on", flat=True)) == [False, False]


def test_a_hold_on_an_erased_recording_says_that_it_is_gone(staff, stand_ins):
    recording = Recording.objects.create(booking=booking(-40 * DAY))
    save = staff.open(address(recording, "change"))
    delete_recordings()
    page = save(on_hold=True)
    assert (fresh(recording).on_hold, "is gone" in page) == (False, True)


def held_while_it_is_erased(staff):
    recording = Recording.objects.create(booking=booking(-40 * DAY))
    page = at_once(lambda: recording.erase(Video()), lambda: staff.edit(recording, on_hold=True))
    return fresh(recording).on_hold, "is gone" in page


def test_so_does_a_hold_that_comes_while_it_is_being_erased(staff, stand_ins):
    assert held_while_it_is_erased(staff) == (False, True)


def test_without_the_lock_on_its_row_it_seems_to_be_held(staff, stand_ins, monkeypatch):
    monkeypatch.setattr("teei.common.admin.SiteAdmin.to_change", lambda self, row: row)
    assert held_while_it_is_erased(staff) == (True, False)
