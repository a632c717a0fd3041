"""Jobs that note their trace, with both SDKs started. As a program, two requests that enqueue them."""

import json
import sys
import threading
from contextlib import contextmanager, nullcontext

import django
import sentry_sdk
from asgiref.sync import sync_to_async
from django.conf import settings
from django.db import transaction
from opentelemetry import trace
from opentelemetry.instrumentation.celery import CeleryInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from sentry_sdk.integrations.celery import CeleryIntegration

from teei.jobs import job
from tests.club.celery import app  # noqa: F401

sentry_sdk.init(
    settings.RECEIVER,
    integrations=[CeleryIntegration()],
    auto_enabling_integrations=False,
    traces_sample_rate=1,
    _experiments={"transport_compression_algo": "gzip"},
)
trace.set_tracer_provider(TracerProvider())
CeleryInstrumentor().instrument()

IS_SENTRY_2 = sentry_sdk.VERSION.startswith("2.")


def traces():
    return [sentry_sdk.get_traceparent().split("-")[0], trace.get_current_span().get_span_context().trace_id]


def note(where, **more):
    from tests.club.models import Note

    Note.write(json.dumps({"where": where, "traces": traces(), **more}))


def sweep(run, name):
    """Notes whether each thread's span is still its current one, once the other thread has begun one too."""
    from tests.club.models import Member

    both = threading.Barrier(2, timeout=30)

    def visit(member):
        with sentry_sdk.start_span(**{"op" if IS_SENTRY_2 else "name": "row"}) as span:
            both.wait()
            note(name, keeps_its_span=sentry_sdk.get_current_span() is span)
            both.wait()

    run.sweep(Member.objects, visit, name=name, concurrency=2)


@job(name="traced.parent", backoff=0.1)
def parent(run):
    note(f"attempt {run.attempt}")
    if run.attempt == 1:
        raise RuntimeError("the first attempt")
    sweep(run, "thread")
    child.enqueue("child")


@job(name="traced.child")
async def child(run, where):
    await sync_to_async(note)(where, on_the_loop=traces())


@job(name="traced.unguarded")
def unguarded(run):
    from tests.support.unguarded import replaced

    with replaced("compat.sentry.own_scope", nullcontext)():
        sweep(run, "thread that shares a scope")


@job(name="traced.many", batch=5)
def many(run, numbers):
    from tests.club.models import Note

    Note.write(str(numbers))


@contextmanager
def request():
    if not IS_SENTRY_2:
        sentry_sdk.new_trace()
    start = sentry_sdk.start_transaction if IS_SENTRY_2 else sentry_sdk.start_span
    with start(name="request"), trace.get_tracer(__name__).start_as_current_span("request"), transaction.atomic():
        yield


def enqueue_many():
    for number in range(5):
        with request():
            many.enqueue(number)


def enqueue_all():
    from teei.jobs.models import Run

    with request():
        note("request")
        parent.delay()
        unguarded.delay()
        Run.objects.filter(pk=child.delay("without its context").id).update(context=None, options=None)
    for headers in [{}, {}, {"tenant": "acme"}, {"x-request-id": "7"}]:
        with request():
            child.apply_async(["later"], headers=headers, countdown=3600)


if __name__ == "__main__":
    django.setup()
    enqueue_many() if "many" in sys.argv else enqueue_all()
