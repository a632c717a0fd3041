"""Whether the installed versions can keep our promises."""

from collections.abc import Iterator

from celery import Celery

from teei.jobs.compat import framework, publishing, reconnecting, revoking, tasks, tracing, waits
from teei.jobs.compat.versions import Range

#: From the oldest version that the tests pass on, to the first that they have not met.
TESTED = (
    Range("billiard", "4.2", "4.4"),
    Range("celery", "5.4", "5.8"),
    Range("django", "5.2", "6.1"),
    Range("django-celery-beat", "2.8", "2.10"),
    Range("kombu", "5.3.4", "5.8"),
    Range("psycopg", "3.1.13", "3.4"),
    Range("redis", "5.0", "9"),
)
NEEDS = (
    *tasks.NEEDS,
    *tracing.NEEDS,
    *publishing.NEEDS,
    *reconnecting.NEEDS,
    *revoking.NEEDS,
    *framework.NEEDS,
    *waits.NEEDS,
)

NEW_KOMBU, ITS_REDIS = Range("kombu", "5.7"), Range("redis", "6.1")


def obstacles(app: Celery) -> list[str]:
    """Why no worker or beat may start here, each with what to do."""
    too_old = [f"teei does not support {tested.found}. Install '{tested}'." for tested in TESTED if tested.too_old]
    return too_old or [*_unmet_needs(), *_mismatches(app)]


def untested() -> list[Range]:
    return [tested for tested in TESTED if tested.too_new]


def require(app: Celery) -> None:
    """Celery logs an `Exception` in a signal's receiver and carries on, but lets a SystemExit through."""
    if reasons := obstacles(app):
        raise SystemExit("\n".join(["teei cannot keep its promises here, so this process stops.", *reasons]))


def _unmet_needs() -> Iterator[str]:
    for tested in TESTED:
        if lost := [need.purpose for need in NEEDS if need.suits.package == tested.package and not need.is_met]:
            yield f"With {tested.found}, teei cannot {', or '.join(lost)}. Install '{tested}', or a newer teei."


def _mismatches(app: Celery) -> Iterator[str]:
    # Only Kombu's extra says which redis-py it needs, so an installer that was not asked for it allows any.
    on_redis = str(app.conf.broker_transport or app.conf.broker_write_url).startswith(("redis", "sentinel"))
    if on_redis and NEW_KOMBU.holds and ITS_REDIS.too_old:
        yield (
            f"{NEW_KOMBU.found} refuses to connect with {ITS_REDIS.found}. Require 'celery[redis]', so that the "
            "installer picks versions that go together."
        )
