"""The language programme's jobs. teei/schedule.py says when each one runs."""

from django.conf import settings

from teei.common.attendance import settle
from teei.common.reminders import remind
from teei.jobs import GiveUp, Run, job
from teei.operations.flags import Feature, behind, is_on, report_off
from teei.services.push import Push
from teei.services.video import Video
from teei.tutoring.models import (
    Booking,
    Learner,
    LifecycleEmail,
    Notice,
    PushMessage,
    Recording,
    RecurringBooking,
    Tutor,
)


@job(lane="maintenance", group="no-shows", time_limit=300)
def settle_attendance(run: Run) -> None:
    settle(run, Booking.objects.all())


@job(lane="maintenance", group="maintenance", time_limit=300)
def expire_requests(run: Run) -> None:
    run.sweep(Booking.objects.unanswered(run.slot), Booking.expire, on_error="continue")


@job(lane="maintenance", group="maintenance", time_limit=300)
def extend_recurring_bookings(run: Run) -> None:
    weekly = RecurringBooking.objects.filter(active=True).select_related("tutor", "learner")
    run.sweep(weekly, lambda series: series.extend(run.slot), on_error="continue")


@job(lane="maintenance", group="maintenance", time_limit=300)
@behind(Feature.WIN_BACK)
def win_back_learners(run: Run) -> None:
    run.sweep(
        Learner.objects.lapsed(run.slot),
        lambda learner: LifecycleEmail.objects.queue(learner, LifecycleEmail.Kind.WIN_BACK),
        key=lambda learner: f"{learner.pk}:{learner.last_lesson:%F}",  # Once for each lapse.
        on_error="continue",
    )


@job(lane="maintenance", group="maintenance", time_limit=300)
@behind(Feature.RECORDING_DELETION)
def delete_recordings(run: Run) -> None:
    video = Video()
    run.sweep(Recording.objects.past_retention(run.slot), lambda recording: recording.erase(video), on_error="continue")


@job(lane="lessons", time_limit=240)
def create_rooms(run: Run) -> None:
    video = Video()
    run.sweep(
        Booking.objects.without_room().near(run.slot), lambda lesson: lesson.open_room(video), on_error="continue"
    )


@job(time_limit=60, attempts=8)
def create_room(run: Run, booking_id: int) -> None:
    """For a lesson that is confirmed at short notice, and may start before the next slot of `create_rooms`."""
    video = Video()
    run.sweep(Booking.objects.without_room().filter(pk=booking_id), lambda lesson: lesson.open_room(video))


@job(lane="lessons", group="maintenance", time_limit=240)
def clean_up_rooms(run: Run) -> None:
    video = Video()
    run.sweep(Booking.objects.with_idle_room(run.slot), lambda lesson: lesson.delete_room(video), on_error="continue")


@job(lane="lessons", group="reminders", time_limit=240)
def send_reminders(run: Run) -> None:
    remind(run, Booking.objects.all())


def push_if_on() -> Push | None:
    return Push() if settings.PUSH_URL and is_on(Feature.PUSH) else None


@job(lane="lessons", time_limit=240)
def retry_pushes(run: Run) -> str | None:
    """It works even with push off, because the followers whose messages were failing must then get an email."""
    push = push_if_on()
    run.sweep(PushMessage.objects.failed(), lambda message: message.retry(push), concurrency=4, on_error="continue")
    if not is_on(Feature.PUSH):
        return report_off(run, Feature.PUSH, "Nothing was pushed, and notices go by email")
    if not settings.PUSH_URL:
        raise GiveUp("PUSH_URL is not set, so notices go by email. Set it, or pause this periodic task.")
    if still_failing := PushMessage.objects.failed().last():
        run.degrade(f"Push messages are still failing: {still_failing.error}")
    return None


@job(lane="lifecycle", time_limit=300)
@behind(Feature.LIFECYCLE_EMAILS)
def deliver_lifecycle_emails(run: Run) -> None:
    run.sweep(LifecycleEmail.objects.waiting().select_related("learner"), LifecycleEmail.deliver, on_error="continue")


@job(group="reminders", time_limit=600)
@behind(Feature.DIGEST)
def send_digests(run: Run) -> None:
    run.sweep(
        Tutor.objects.all(),
        lambda tutor: tutor.send_digest(run.slot),
        key=lambda tutor: f"{tutor.pk}:{run.slot:%F}",
        on_error="continue",
    )


@job(time_limit=300, budget=240)
def announce(run: Run, notice_id: str) -> None:
    """Tells a tutor's followers that the tutor is available now: by push where that is possible, else by email."""
    if not (notice := Notice.objects.select_related("tutor").filter(pk=notice_id).first()):
        return  # Withdrawn.
    push = push_if_on()
    run.sweep(
        notice.audience(),
        lambda learner: notice.tell(learner, push),
        key=lambda learner: f"{notice.pk}:{learner.pk}",
        concurrency=4,
        on_error="continue",
    )
