"""The language programme's jobs. teei/schedule.py says when each one runs."""

from django.conf import settings
from django.utils import timezone

from jobs import Run, job
from teei.common.reminders import remind
from teei.operations.flags import Feature, behind, is_on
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
    run.sweep(Booking.objects.to_settle(timezone.now()), Booking.settle, on_error="continue")


@job(lane="maintenance", group="maintenance", time_limit=300)
def expire_requests(run: Run) -> None:
    run.sweep(Booking.objects.unanswered(timezone.now()), Booking.expire, on_error="continue")


@job(lane="maintenance", group="maintenance", time_limit=300)
def extend_recurring_bookings(run: Run) -> None:
    weekly = RecurringBooking.objects.filter(active=True).select_related("tutor", "learner")
    run.sweep(weekly, lambda series: series.extend(timezone.now()), on_error="continue")


@job(lane="maintenance", group="maintenance", time_limit=300)
@behind(Feature.WIN_BACK)
def win_back_learners(run: Run) -> None:
    run.sweep(
        Learner.objects.lapsed(timezone.now()),
        lambda learner: LifecycleEmail.objects.queue(learner, LifecycleEmail.Kind.WIN_BACK),
        key=lambda learner: f"{learner.pk}:{learner.last_lesson:%F}",  # Once for each lapse.
        on_error="continue",
    )


@job(lane="maintenance", group="maintenance", time_limit=300)
@behind(Feature.RECORDING_DELETION)
def delete_recordings(run: Run) -> None:
    video = Video()
    run.sweep(
        Recording.objects.past_retention(timezone.now()), lambda recording: recording.erase(video), on_error="continue"
    )


@job(lane="lessons", time_limit=240)
def create_rooms(run: Run) -> None:
    video = Video()
    run.sweep(
        Booking.objects.without_room(timezone.now()), lambda booking: booking.open_room(video), on_error="continue"
    )


@job(lane="lessons", group="reminders", time_limit=240)
def send_reminders(run: Run) -> None:
    remind(run, Booking.objects.all())


@job(lane="lessons", time_limit=240)
@behind(Feature.PUSH)
def retry_pushes(run: Run) -> None:
    push = Push()
    run.sweep(PushMessage.objects.failed(), lambda message: message.retry(push), concurrency=4, on_error="continue")
    if still_failing := PushMessage.objects.failed().last():
        run.degrade(f"Push messages are still failing: {still_failing.error}")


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
    push = Push() if settings.PUSH_URL and is_on(Feature.PUSH) else None
    run.sweep(
        notice.audience(),
        lambda learner: notice.tell(learner, push),
        key=lambda learner: f"{notice.pk}:{learner.pk}",
        concurrency=4,
        on_error="continue",
    )
