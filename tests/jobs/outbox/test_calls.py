import logging

import pytest

from teei.jobs import job
from teei.jobs.models import Run
from teei.jobs.outbox import call_job, delegate
from tests.jobs.outbox.retries import endings, everything_said, last_reason, skip_wait
from tests.jobs.outbox.servers import answer, drip


@job
def remote(run, url):
    return delegate(run, url, {"day": 1})


@pytest.fixture(params=["call_job", "delegate"])
def call(request):
    return remote.enqueue if request.param == "delegate" else lambda url: call_job(url, {"day": 1}, key="k")


@pytest.mark.parametrize("outcome", ["succeeded", " Succeeded\n"])
def test_a_reported_success_is_stored_with_its_result(worker, web, call, outcome):
    web.replies = [answer(200, {"outcome": outcome, "result": {"rows": 3}})]
    handle = call(web.url)
    worker.drain()

    assert (handle.outcome, handle.result) == ("succeeded", {"rows": 3})
    assert [seen.body for seen in web.received] == [b'{"day":1}']


def test_a_reported_degradation_is_stored_as_one(worker, web, call):
    web.replies = [answer(200, {"outcome": "degraded", "reason": "2 rows\r\nwere\0 bad", "result": 1})]
    handle = call(web.url)
    worker.drain()

    assert (handle.outcome, handle.result) == ("degraded", 1)
    assert last_reason(handle) == "127.0.0.1 reports that the job degraded: 2 rows were bad"


@pytest.mark.parametrize("status", [200, 500])
def test_a_reported_failure_did_run_and_is_retried_with_the_same_key(worker, web, call, status):
    web.replies = [answer(status, {"outcome": "failed"}, {"Retry-After": 60}), answer(200, {"outcome": "succeeded"})]
    handle = call(web.url)
    worker.drain()
    assert skip_wait() >= 60
    worker.drain()

    assert endings(handle) == ["failed", "succeeded"]
    first, retry = [seen.headers["Idempotency-Key"] for seen in web.received]
    assert first
    assert first == retry


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        (answer(200), "answered 200 OK with no outcome"),
        (answer(200, b"<h1>Please log in</h1>"), "is not JSON"),
        (answer(200, {"ok": True}), 'needs an "outcome"'),
        (answer(200, {"outcome": "accepted"}), 'needs an "outcome"'),
        (answer(200, ["succeeded"]), 'needs an "outcome"'),
        (answer(200, {"outcome": "succeeded", "result": "x" * 2**20}), "is longer than"),
        (answer(404), "answered 404 Not Found with no outcome"),
        (answer(502, {"outcome": "succeeded"}), "needs a 2xx status"),
        (lambda handler: None, "no valid HTTP reply"),
    ],
)
def test_a_reply_with_no_outcome_is_a_failure_to_dispatch(worker, web, reply, why):
    web.replies = [reply]
    handle = call_job(web.url, key="k")
    worker.drain()

    assert (handle.outcome, endings(handle)) == (None, ["undispatched"])
    assert why in last_reason(handle)


def test_a_delegating_run_that_never_got_an_outcome_did_not_complete(worker, web, settings):
    settings.JOBS_TASKS = {remote.name: {"attempts": 1, "budget": 0.5}}
    web.replies = [drip()]
    remote.enqueue(web.url)
    worker.drain()

    run = Run.objects.get()
    assert (run.outcome, run.completed_at) == ("undispatched", None)
    assert "did not finish its reply" in run.reason


def test_a_token_that_the_other_side_quotes_back_is_not_kept(worker, web, settings, caplog):
    caplog.set_level(logging.DEBUG)
    settings.PARTNER_TOKEN = "hunter2"
    web.replies = [answer(401, {"outcome": "failed", "reason": "hunter2 has expired"})]
    handle = call_job(f"{web.url}/hunter3", key="k", token_setting="PARTNER_TOKEN")
    worker.drain()

    assert web.received[0].headers["Authorization"] == "Bearer hunter2"
    assert "[token] has expired" in last_reason(handle)
    assert "hunter" not in everything_said(caplog)
