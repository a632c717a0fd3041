"""Which parts of a context only say where a call came from, and so differ between any two calls."""

import json
from fnmatch import fnmatchcase
from typing import Any

from teei.jobs import conf

#: Celery's own lineage; W3C's, which OpenTelemetry uses; Sentry's. Any header that is not listed keeps runs apart.
PATTERNS = ("root_id", "parent_id", "traceparent", "tracestate", "baggage", "sentry-*")


def untraced(context: str) -> str:
    """A text that two stored contexts share if they differ only in tracing headers, and in their runs' arguments."""
    stored = {name: value for name, value in json.loads(context).items() if name not in ("argsrepr", "body")}
    return json.dumps({**stored, "headers": without_tracing(stored.get("headers", {}))}, sort_keys=True)


def without_tracing(headers: dict[str, Any]) -> dict[str, Any]:
    """Sentry repeats a message's headers in one called "headers", and the run's id among them."""
    patterns = (*PATTERNS, *conf.tracing_headers(), "teei_run", "headers")
    inner = headers.get("headers")
    merged = {**inner, **headers} if isinstance(inner, dict) else headers
    return {name: value for name, value in merged.items() if not any(fnmatchcase(name, each) for each in patterns)}
