"""The real SDK, sending to a loopback server. As a worker's CELERY_IMPORTS, this starts it from the settings."""

import gzip
import json
from contextlib import contextmanager

import pytest
from django.conf import settings

sentry_sdk = pytest.importorskip("sentry_sdk")

from sentry_sdk.envelope import Envelope  # noqa: E402
from sentry_sdk.integrations.celery import CeleryIntegration  # noqa: E402


def dsn_of(server):
    return f"http://key@127.0.0.1:{server.port}/1"


def start(dsn, **options):
    sentry_sdk.init(dsn, _experiments={"transport_compression_algo": "gzip"}, **options)


@contextmanager
def sentry_at(server):
    """With no integrations, whose patches would outlive the test."""
    start(dsn_of(server), default_integrations=False, auto_enabling_integrations=False)
    try:
        yield
    finally:
        sentry_sdk.get_client().close(timeout=0)
        sentry_sdk.Scope.get_global_scope().set_client(None)


def items(server, kind):
    bodies = [gzip.decompress(r.body) if r.headers["Content-Encoding"] else r.body for r in list(server.received)]
    return [json.loads(item.get_bytes()) for body in bodies for item in Envelope.deserialize(body) if item.type == kind]


if dsn := getattr(settings, "TEST_SENTRY_DSN", None):
    # With the option on, so that the tests of real processes show that it adds no check-in.
    start(dsn, integrations=[CeleryIntegration(monitor_beat_tasks=True)], auto_enabling_integrations=False)
