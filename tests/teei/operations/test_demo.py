import pytest
from django.apps import apps
from django.core.management import CommandError, call_command

from teei.common.demo import quarter_hours
from teei.jobs.models import Run, Sweep
from teei.schedule import PINNED
from teei.tutoring.models import Booking, Tutor

pytestmark = pytest.mark.django_db(transaction=True)


def row_counts():
    return {model: model._default_manager.count() for model in apps.get_models()}


@pytest.fixture
def demo(settings, stand_ins, redis_server):
    settings.ENVIRONMENT, settings.ESCALATION_EMAILS = "demo", ["operator@example.test"]
    settings.EVENHALL_URL, settings.PROBES_ALLOW_PRIVATE = f"{stand_ins.url}/evenhall/", True
    settings.CELERY_BROKER_URL, settings.CELERY_BEAT_SCHEDULE = redis_server.url, PINNED


def test_it_refuses_production():
    with pytest.raises(CommandError, match="This is production"):
        call_command("demo")
    assert not Tutor.objects.exists()


def test_it_passes_over_disarmed_jobs_and_running_it_again_adds_nothing(demo, settings, capsys, monkeypatch):
    for programme in ("tutoring", "mentorship"):  # Two hours of the timetable are enough here.
        monkeypatch.setattr(f"teei.{programme}.demo.quarter_hours", lambda now: quarter_hours(now)[5:13])
    settings.JOBS_ARMED = ["default"]
    call_command("demo")
    assert "tutoring-send-reminders was not queued" in capsys.readouterr().out
    first = row_counts()
    call_command("demo")
    assert row_counts() == first


def test_every_job_succeeds_and_the_programmes_jobs_all_find_work(demo, settings, worker, live_server):
    settings.SITE_URL = live_server.url
    call_command("demo")
    worker.drain()
    settings.JOBS_DEPLOYMENT = "mentorship"
    worker.drain("mentorship")
    pinned = {entry["task"] for entry in PINNED.values()}
    assert set(Run.objects.filter(job__in=pinned).values_list("job", "outcome")) == {
        (job, "succeeded") for job in pinned
    }
    busy = set(Sweep.objects.filter(done__gt=0).values_list("run__job", flat=True))
    assert "teei.tutoring.tasks.create_room" in busy  # It gets to the first hour's lessons before create_rooms does.
    assert busy | {"teei.tutoring.tasks.create_rooms"} >= {
        job for job in pinned if job.startswith(("teei.tutoring", "teei.mentorship"))
    }
    assert set(Booking.objects.values_list("status", flat=True)) >= {"attended", "no-show", "declined", "requested"}
