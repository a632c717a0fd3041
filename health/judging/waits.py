"""What to say of a flow that waits. It is not late, but the run that it waits for may be."""

from teei.health.causes import Cause, Severity
from teei.health.wording import when
from teei.jobs.reports.snapshot.facts import Wait

NO_TROUBLE_OF_ITS_OWN = (Cause.FINE, Cause.NEVER_RAN, Cause.LONG_WAIT)
#: These are about runs that have ended.
PAST = (Cause.FAILED, Cause.UNCERTAIN, Cause.EXPIRED, Cause.DEGRADED)


def holds_up(severity: Severity, cause: Cause, quiet: bool) -> bool:
    """Whether a job with this verdict keeps its runs' parents waiting."""
    return severity != Severity.OK and not quiet and cause not in (*PAST, *NO_TROUBLE_OF_ITS_OWN)


def a_run_that(wait: Wait) -> str:
    return f"a run that started at {when(wait.started_at)} and {_doing(wait)}"


def _doing(wait: Wait) -> str:
    if wait.kind == "children":
        return "waits for its children" + f", such as a run of {wait.child_job}" * bool(wait.child_job)
    return "is being stopped" if wait.kind == "stop" else f"{wait.kind}s until {when(wait.until)}"
