import json
import subprocess
import sys
from collections import defaultdict

from teei.jobs.models import Run
from teei.jobs.policies.tracing_headers import untraced
from tests.club.models import Note
from tests.health.sentry import dsn_of, items
from tests.jobs.outbox.servers import web_server
from tests.jobs.sweeps.helpers import members


def test_every_attempt_continues_the_trace_of_the_request_that_enqueued_it(cluster, settings):
    members(2)
    with web_server() as receiver:
        cluster.settings |= {"RECEIVER": dsn_of(receiver)}
        worker = cluster.worker(concurrency=1, wait=False, CELERY_IMPORTS=["tests.tenants.traced"])
        caller = [sys.executable, "-m", "tests.tenants.traced"]
        subprocess.run(caller, env=cluster.environment({}), check=True, timeout=60)
        worker.wait_for(lambda: Run.objects.filter(outcome="succeeded").count() == 4 and items(receiver, "event"))

    noted = defaultdict(list)
    for note in map(json.loads, Note.texts()):
        noted[note.pop("where")].append(note)
    (sentry, otel) = traces = noted["request"][0]["traces"]
    assert otel
    for where in ("attempt 1", "attempt 2"):
        assert noted[where] == [{"traces": traces}]
    assert noted["child"] == [{"traces": traces, "on_the_loop": traces}]
    assert noted["thread"] == [{"traces": traces, "keeps_its_span": True}] * 2
    assert {event["contexts"]["trace"]["trace_id"] for event in items(receiver, "event")} == {sentry}

    # The negative controls.
    assert set(noted["without its context"][0]["traces"]).isdisjoint(traces)
    assert sorted(note["keeps_its_span"] for note in noted["thread that shares a scope"]) == [False, True]

    waiting = Run.objects.filter(outcome=None).order_by("created_at")
    first, second, of_a_tenant, with_an_id = waiting.values_list("context", flat=True)
    assert first != second
    assert [untraced(first) == untraced(other) for other in (second, of_a_tenant, with_an_id)] == [True, False, False]
    settings.JOBS_TRACING_HEADERS = ["x-request-*"]
    assert untraced(first) == untraced(with_an_id)
