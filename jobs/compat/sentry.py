"""sentry-sdk, if the project has started it. We never import it first: a project without Sentry pays nothing."""

import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from teei.jobs.compat.versions import Range

#: In another major version an event may hold arguments where we do not look.
SENTRY = Range("sentry-sdk", "2.0", "4")


class Post(NamedTuple):
    url: str
    headers: dict[str, str]
    content: bytes


def _sdk() -> Any:
    return sys.modules.get("sentry_sdk")


def is_on() -> bool:
    return _sdk() is not None and SENTRY.holds and _sdk().is_initialized()


def dsn() -> str | None:
    return _sdk().get_client().dsn if is_on() else None


def monitors_beat_tasks() -> bool:
    return bool(getattr(_celery_integration(), "monitor_beat_tasks", False))


def excludes(name: str) -> bool:
    """Whether the SDK's `exclude_beat_tasks` leaves this periodic task out."""
    from sentry_sdk.utils import match_regex_list

    return match_regex_list(name, getattr(_celery_integration(), "exclude_beat_tasks", None))


def _celery_integration() -> Any:
    return _sdk().get_client().get_integration("celery") if is_on() else None


def own_scope() -> AbstractContextManager[object]:
    return _sdk().isolation_scope() if is_on() else nullcontext()


def describe_scope(tags: Mapping[str, object]) -> None:
    """Events of the current scope get these tags, and lose their arguments."""
    scope = _sdk().Scope.get_isolation_scope()  # The shorter spellings came in the course of version 2.
    for name, value in tags.items():
        scope.set_tag(name, value)
    # This one's processors run last, after the one that Celery's integration adds when the task starts.
    _sdk().Scope.get_current_scope().add_event_processor(_without_arguments)


def _without_arguments(event: Any, hint: Any) -> Any:
    """The SDK sends them by default: with the Celery task, and among each frame's variables."""
    for name in ("args", "kwargs"):
        event.get("extra", {}).get("celery-job", {}).pop(name, None)
    for kind in ("exception", "threads"):
        for value in event.get(kind, {}).get("values", ()):
            for frame in (value.get("stacktrace") or {}).get("frames", ()):
                frame.pop("vars", None)
    return event


def check_in(slug: str, id: str, status: str, duration: float | None, config: Any) -> None:
    from sentry_sdk.crons import capture_checkin

    capture_checkin(slug, id, status, duration, config)


def as_post(address: str, event: Any) -> Post:
    """The request by which the SDK would deliver an event to the DSN `address`."""
    from sentry_sdk.envelope import Envelope
    from sentry_sdk.utils import Dsn

    options, auth = _sdk().get_client().options, Dsn(address).to_auth("teei")
    origin: Any = {name: options[name] for name in ("environment", "release", "server_name") if options.get(name)}
    envelope = Envelope(headers={"event_id": event["event_id"]})
    envelope.add_event(event | origin)
    headers = {"X-Sentry-Auth": auth.to_header(), "Content-Type": "application/x-sentry-envelope"}
    return Post(auth.get_api_url(), headers, envelope.serialize())
