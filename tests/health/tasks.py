from celery import shared_task

from teei.jobs import GiveUp, NotDispatched, job
from tests.club.models import Latch, Member


def mood():
    return Latch.objects.values_list("name", flat=True).first()


def set_mood(name=None):
    Latch.objects.all().delete()
    if name:
        Latch.open(name)


@job(attempts=1)
def moody(run):
    match mood():
        case "fail":
            raise GiveUp("<b>out of tea</b>")
        case "degrade":
            run.degrade("no milk")
        case "undispatch":
            raise NotDispatched("the kettle never answered")


@job(attempts=5, backoff=600)
def stubborn(run):
    raise RuntimeError("mail server refused")


@job
def tidy(run):
    run.sweep(Member.objects.order_by("pk"), Member.delete, limit=1)


@job(attempts=1)
def leaky(run, pupil):
    raise RuntimeError("broken")


@job
def careful(run, pupil):
    import sentry_sdk  # The other tasks here also run without it.

    try:
        raise RuntimeError("broken")
    except RuntimeError:
        sentry_sdk.capture_exception()


@shared_task
def plain_leaky(pupil):
    raise RuntimeError("broken")


@job(attempts=1)
def sync(run, customer):
    """It fails as the latch whose name starts with its customer's, or else with "all", says."""
    latches = dict(name.split("=", 1) for name in Latch.objects.values_list("name", flat=True))
    if error := latches.get(customer, latches.get("all")):
        raise ConnectionError(error.format(customer))


def set_errors(**errors):
    Latch.objects.all().delete()
    for customer, error in errors.items():
        Latch.open(f"{customer}={error}")
