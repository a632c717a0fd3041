import re

import pytest
from django.contrib import admin
from django.contrib.auth.models import Permission, User
from django.urls import reverse

from teei.common.meetings import Status
from teei.jobs.models import Run
from teei.jobs.testing import enqueued
from teei.mentorship.models import Mentee, Mentor, Session
from teei.operations import demo
from teei.operations.models import StaleJob
from teei.tutoring.models import Booking, Learner, LifecycleEmail, Opening, Tutor
from tests.teei.programmes import DAY, booking, fresh, minutes, person, unanswered

APPS = ("tutoring", "mentorship", "operations")


def when(field, moment):
    return {f"{field}_0": f"{moment:%F}", f"{field}_1": f"{moment:%T}"}


def act(client, action, *rows):
    data = {"action": action, "_selected_action": [row.pk for row in rows]}
    return client.post("/admin/tutoring/booking/", data, follow=True).text


def test_the_home_page_needs_no_login_and_no_database(client):
    assert client.get("/").status_code == 200


def test_the_home_pages_links_work(admin_client):
    links = re.findall(r'<a href="(/[^"]*)"', admin_client.get("/").text)
    assert len(links) >= 5
    assert {admin_client.get(link, follow=True).status_code for link in links} == {200}


def test_every_admin_page_opens_on_the_demos_rows(admin_client):
    demo.populate()
    StaleJob.objects.create(name="x", noticed_at=minutes(0))
    for model in [model for model in admin.site._registry if model._meta.app_label in APPS]:
        url = reverse(f"admin:{model._meta.app_label}_{model._meta.model_name}_changelist")
        assert admin_client.get(url).status_code == 200, url
        assert admin_client.get(f"{url}{model.objects.first().pk}/change/").status_code == 200, url


def test_a_request_is_made_from_an_opening_and_only_once(admin_client):
    form = {"tutor": person(Tutor).pk, **when("starts_at", minutes(2 * DAY)), "request_for": person(Learner).pk}
    admin_client.post("/admin/tutoring/opening/add/", form)
    assert Opening.objects.get().held_for.status == Status.REQUESTED
    again = admin_client.post(f"/admin/tutoring/opening/{Opening.objects.get().pk}/change/", form)
    assert ("booked already" in again.text, Booking.objects.count()) == (True, 1)


def test_accepting_says_which_bookings_were_no_longer_requests(admin_client):
    waiting, expired = unanswered(), booking(DAY, status=Status.DECLINED)
    assert f"{expired.tutor}: not accepted, because it is no longer a request" in act(
        admin_client, "accept", waiting, expired
    )
    assert (fresh(waiting).status, fresh(expired).status) == (Status.CONFIRMED, Status.DECLINED)


@pytest.mark.django_db
def test_someone_who_may_only_look_cannot_accept(client):
    viewer, waiting = User.objects.create(username="viewer", is_staff=True), unanswered()
    viewer.user_permissions.add(Permission.objects.get(codename="view_booking"))
    client.force_login(viewer)
    act(client, "accept", waiting)
    assert fresh(waiting).status == Status.REQUESTED


def test_a_new_learner_is_welcomed_and_cannot_be_added_twice_in_other_letters(admin_client):
    for email in (" New@Example.test ", "new@EXAMPLE.test"):
        page = admin_client.post("/admin/tutoring/learner/add/", {"name": "New", "email": email, "time_zone": "UTC"})
    assert "already exists" in page.text
    assert LifecycleEmail.objects.get().learner.email == "new@example.test"


def test_adding_a_notice_starts_its_fan_out(admin_client):
    admin_client.post("/admin/tutoring/notice/add/", {"tutor": person(Tutor).pk, **when("until", minutes(60))})
    assert Run.objects.get().job == "teei.tutoring.tasks.announce"


def test_a_session_must_end_after_it_starts_and_then_gets_a_room(admin_client):
    form = {"mentor": person(Mentor).pk, "mentee": person(Mentee).pk, **when("starts_at", minutes(60))}
    backwards = admin_client.post("/admin/mentorship/session/add/", form | when("ends_at", minutes(30)))
    assert "must end after it starts" in backwards.text
    admin_client.post("/admin/mentorship/session/add/", form | when("ends_at", minutes(90)))
    assert (Session.objects.count(), len(enqueued("teei.mentorship.tasks.create_room"))) == (1, 1)
