"""Times that cannot be kept: a form explains each, and the database holds what it can."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from django.db import IntegrityError, connection, transaction

from teei.common.meetings import Status
from teei.mentorship.models import Mentee, Mentor, Session
from teei.tutoring.models import Booking, Learner, Notice, Opening, RecurringBooking, Tutor
from tests.teei.programmes import DAY, booking, fresh, minutes, person, queued_mail, session
from tests.teei.staff import at_once

LAST_DAY = datetime(9999, 12, 31, 23, 30, tzinfo=UTC)


def form_for(model, moment, **given):
    tutor, learner = {"tutor": person(Tutor)}, {"learner": person(Learner)}
    mentorship = {"mentor": person(Mentor), "mentee": person(Mentee)}
    return {
        Session: {**mentorship, "starts_at": moment, "ends_at": moment + timedelta(minutes=20)},
        Booking: {**tutor, **learner, "starts_at": moment},
        Opening: {**tutor, "starts_at": moment, "request_for": learner["learner"]},
        RecurringBooking: {**tutor, **learner, "first_lesson": moment},
        Notice: {**tutor, "until": moment},
    }[model] | given


@pytest.mark.parametrize("model", [Session, Booking, Opening, RecurringBooking, Notice])
def test_a_time_that_has_passed_or_is_ages_away_is_a_form_error(staff, model):
    for moment, error in [
        (minutes(-5), "has passed"),
        (datetime.min.replace(tzinfo=UTC), "has passed"),
        (LAST_DAY, "Check the date"),
    ]:
        page = staff.add(model, **form_for(model, moment))
        assert (model.objects.count(), error in page) == (0, True)


def test_a_mistyped_end_does_not_fill_a_mentors_calendar(staff):
    for ends_at in (LAST_DAY, minutes(30 * DAY)):
        page = staff.add(Session, **form_for(Session, minutes(60), ends_at=ends_at))
        assert (Session.objects.count(), "Check the date" in page) == (0, True)


@pytest.mark.parametrize(
    ("model", "field", "who"),
    [
        (Session, "mentor", "mentor"),
        (Session, "mentee", "mentee"),
        (Booking, "tutor", "tutor"),
        (Booking, "learner", "learner"),
        (Opening, "request_for", "learner"),
        (RecurringBooking, "learner", "learner"),
    ],
)
def test_a_form_names_the_person_who_would_be_in_two_places(staff, model, field, who):
    first = session(60) if model is Session else booking(60)
    page = staff.add(model, **form_for(model, minutes(70), **{field: getattr(first, who)}))
    assert (type(first).objects.count(), f"{getattr(first, who)} is booked already" in page) == (1, True)


@pytest.mark.parametrize(("model", "book", "who"), [(Session, session, "mentee"), (Booking, booking, "learner")])
def test_the_later_of_two_forms_at_once_gets_the_same_error(staff, model, book, who):
    wanted = getattr(book(-DAY), who)
    form = form_for(model, minutes(70), **{who: wanted})
    rival = model(**{**form_for(model, minutes(60), **{who: wanted}), "ends_at": minutes(105)})
    assert "is booked already" in at_once(rival.book, lambda: staff.add(model, **form))
    assert model.objects.count() == 2


def stored_past_the_forms(book, who):
    first = book(60)
    with suppress(IntegrityError), transaction.atomic():
        book(70, **{who: getattr(first, who)})
    return type(first).objects.filter(**{who: getattr(first, who)}).count()


@pytest.mark.parametrize(
    ("model", "book", "who"),
    [
        (Booking, booking, "tutor"),
        (Booking, booking, "learner"),
        (Session, session, "mentor"),
        (Session, session, "mentee"),
    ],
)
def test_it_is_the_constraint_that_keeps_a_person_in_one_place(db, model, book, who):
    assert stored_past_the_forms(book, who) == 1
    connection.check_constraints()  # A table cannot be altered while deferred checks wait.
    with connection.cursor() as cursor:  # The test's transaction takes this back.
        cursor.execute(f"ALTER TABLE {model._meta.db_table} DROP CONSTRAINT {who}_in_one_place")
    assert stored_past_the_forms(book, who) == 2


@pytest.mark.parametrize("book", [booking, session])
def test_the_database_refuses_the_year_9999(db, book):
    with pytest.raises(IntegrityError, match="not_ages_away"):
        book(60, ends_at=LAST_DAY)


def test_a_meeting_may_follow_another_at_once_or_take_a_cancelled_ones_time(db):
    first = session(60)
    session(0, first.mentor, starts_at=first.ends_at, ends_at=minutes(200))
    assert first.cancel()
    session(50, first.mentor)
    assert Session.objects.confirmed().count() == 2


def test_a_request_cannot_be_accepted_after_its_start(staff):
    late = booking(-1, status=Status.REQUESTED, answer_by=minutes(-1))
    page = staff.act("accept", late)
    assert (fresh(late).status, queued_mail(), "its start has passed" in page) == (Status.REQUESTED, 0, True)


def test_the_database_refuses_a_notice_until_the_year_9999(db):
    with pytest.raises(IntegrityError, match="not_ages_away"):
        Notice.objects.create(tutor=person(Tutor), until=LAST_DAY)
