"""Which parts of a context only say where a call came from, and so differ between any two calls."""

from fnmatch import fnmatchcase
from typing import Any

from kombu.utils.json import loads

from teei.jobs import conf

#: Celery's own lineage; W3C's, which OpenTelemetry uses; Sentry's. Any header that is not listed keeps runs apart.
PATTERNS = ("root_id", "parent_id", "traceparent", "tracestate", "baggage", "sentry-*")


def are_equal(one: str, other: str) -> bool:
    """Whether two stored contexts differ only in tracing headers."""
    return _untraced(one) == _untraced(other)


def _untraced(context: str) -> dict[str, Any]:
    stored = {name: value for name, value in loads(context).items() if name != "argsrepr"}  # It has the run's id.
    return {**stored, "headers": _without_tracing(stored.get("headers", {}))}


def _without_tracing(headers: dict[str, Any]) -> dict[str, Any]:
    """Sentry repeats a message's headers in one called "headers", and the run's id among them."""
    patterns = (*PATTERNS, *conf.tracing_headers(), "teei_run", "headers")
    inner = headers.get("headers")
    merged = {**inner, **headers} if isinstance(inner, dict) else headers
    return {name: value for name, value in merged.items() if not any(fnmatchcase(name, each) for each in patterns)}
