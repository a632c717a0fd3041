"""Each job names its deployment, so that it waits for the mentorship worker and never falls back to another."""

from teei.common.attendance import settle
from teei.common.reminders import remind
from teei.jobs import Run, job
from teei.mentorship.models import Session
from teei.services.video import Video


@job(deployment="mentorship", lane="maintenance", group="no-shows", time_limit=300)
def settle_attendance(run: Run) -> None:
    settle(run, Session.objects.all())


@job(deployment="mentorship", lane="lessons", group="reminders", time_limit=240)
def send_reminders(run: Run) -> None:
    remind(run, Session.objects.all())


@job(deployment="mentorship", lane="lessons", group="maintenance", time_limit=240)
def clean_up_rooms(run: Run) -> None:
    video = Video()
    run.sweep(Session.objects.with_idle_room(run.slot), lambda session: session.delete_room(video), on_error="continue")


@job(deployment="mentorship", time_limit=60, attempts=180)
def create_room(run: Run, session_id: int) -> None:
    video = Video()
    run.sweep(Session.objects.without_room().filter(pk=session_id), lambda session: session.open_room(video))
