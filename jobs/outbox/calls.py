"""A job that lives in another service. The reply's status says only that something answered; its body says what ran."""

from typing import Any

from django.utils.text import Truncator

from teei.jobs.api.decorator import job
from teei.jobs.api.handle import Handle
from teei.jobs.api.run import Run
from teei.jobs.errors import NotDispatched, RetryLater
from teei.jobs.outbox.endpoints import check_setting, check_url, freeze_body, post, read_setting, retry_after
from teei.jobs.outbox.http import Reply
from teei.jobs.outbox.policy import FOR_A_DAY, require_key

OUTCOMES = ("succeeded", "degraded", "failed")


def call_job(url: str, payload: Any = None, *, key: Any, token_setting: str | None = None) -> Handle:
    """Start the job at `url`, or at the URL in the setting of that name, after the transaction commits."""
    return call.using(key=require_key(key)).enqueue(
        url=check_url(url),
        body=freeze_body({} if payload is None else payload),
        token_setting=check_setting("token_setting", token_setting),
    )


def delegate(run: Run, url: str, payload: Any = None, *, token_setting: str | None = None) -> Any:
    """Make the same call now, as this run's own work: the reply's outcome becomes the run's. Returns its `result`."""
    body = freeze_body({} if payload is None else payload)
    return start(run, url, body, check_setting("token_setting", token_setting))


@job(name="jobs.outbox.call", time_limit=330, budget=300, max_bytes=1024 * 1024, **FOR_A_DAY)
def call(run: Run, url: str, body: str, token_setting: str | None) -> Any:
    return start(run, url, body, token_setting)


def start(run: Run, url: str, body: str, token_setting: str | None) -> Any:
    try:
        reply = post(run, url, body, token_setting, {"Accept": "application/json"})
    except OSError as error:
        raise NotDispatched(str(error)) from None
    outcome, report = read_report(reply)
    if outcome != "succeeded":
        account = f"{reply.host} reports that the job {outcome}: {reason(report, token_setting)}"
        if outcome == "failed":
            raise RetryLater(account, after=retry_after(reply))
        run.degrade(account)
    return report.get("result")


def read_report(reply: Reply) -> tuple[str, dict[str, Any]]:
    try:
        report = reply.json()
    except ValueError as error:
        raise no_outcome(reply, str(error)) from None
    outcome = str(report.get("outcome")).strip().lower() if isinstance(report, dict) else None
    if outcome not in OUTCOMES:
        raise no_outcome(reply, 'Its JSON needs an "outcome" of "succeeded", "degraded" or "failed".')
    if outcome == "succeeded" and not reply.ok:
        raise no_outcome(reply, "A success needs a 2xx status.")
    return outcome, report


def no_outcome(reply: Reply, why: str) -> NotDispatched:
    return NotDispatched(f"{reply} with no outcome. {why}", after=retry_after(reply))


def reason(report: dict[str, Any], token_setting: str | None) -> str:
    """The other service's words, made fit for a page or a log line."""
    text = str(report.get("reason") or "it gave no reason.")
    if token_setting:
        text = text.replace(read_setting(token_setting), "[token]")
    words = "".join(character if character.isprintable() else " " for character in text[:2000]).split()
    return Truncator(" ".join(words)).chars(300)
