"""Rows of release 1, among them those that break today's constraints, through the real migrations."""

from datetime import UTC, datetime

import pytest
from django.db import IntegrityError, connection
from django.db.migrations.executor import MigrationExecutor

from teei.common.meetings import Status
from teei.jobs.testing import run_job
from teei.mentorship.models import Mentee, Mentor, Session
from teei.operations.tasks import probe_calendars
from teei.tutoring.models import Booking, Learner, Notice, Tutor
from tests.teei.programmes import DAY, fresh, minutes, person, queued_mail, times

PEOPLE = {Booking: (Tutor, Learner), Session: (Mentor, Mentee)}


def migrate(target=None):
    executor = MigrationExecutor(connection)
    return executor.migrate([target] if target else executor.loader.graph.leaf_nodes()).apps


@pytest.mark.parametrize("model", PEOPLE)
def test_every_row_comes_through_whole_and_a_clash_can_be_found_and_called_off(model, staff, request):
    request.addfinalizer(migrate)
    old = migrate((model._meta.app_label, "0001_initial")).get_model(model._meta.label)
    hosts, guests = ([person(kind).pk for _ in range(4)] for kind in PEOPLE[model])

    def stored(host, guest, starts_in=DAY, **fields):
        who = {f"{model.people['host']}_id": hosts[host], f"{model.people['guest']}_id": guests[guest]}
        return old.objects.create(**who, **{**times(starts_in), **fields}).pk

    stored(0, 0, status=Status.CANCELLED), stored(0, 0), stored(0, 0, DAY + 45)
    exempt = [stored(0, 1, DAY - 10), stored(1, 0, DAY - 10), stored(2, 2, ends_at=datetime(9999, 1, 1, tzinfo=UTC))]
    before = list(old.objects.order_by("pk").values())
    migrate()

    assert list(model.objects.order_by("pk").values(*before[0])) == before
    assert sorted(model.objects.filter(predates_rules=True).values_list("pk", flat=True)) == exempt
    assert f"{model.__name__} {exempt[0]} puts someone in two places" in run_job(probe_calendars).reason
    assert "Call one of the two off" in staff.read(model.objects.get(pk=exempt[0]))
    staff.act("cancel", *model.objects.filter(pk__in=exempt))
    assert (model.objects.confirmed().count(), queued_mail()) == (2, 6)
    assert "two places" not in run_job(probe_calendars).reason

    stored(3, 3)  # Release 1 runs on for a while, knows no new column, and is held to the constraints.
    with pytest.raises(IntegrityError, match="in_one_place"):
        stored(3, 3)


def test_a_notice_that_is_ages_away_comes_through_and_can_be_corrected(staff, request):
    request.addfinalizer(migrate)
    old = migrate(("tutoring", "0001_initial")).get_model("tutoring.Notice")
    old.objects.create(tutor_id=person(Tutor).pk, until=datetime(9999, 1, 1, tzinfo=UTC))
    migrate()
    notice = Notice.objects.get(until__year=9999)
    staff.edit(notice, until=minutes(30))
    assert fresh(notice).until < minutes(31)
