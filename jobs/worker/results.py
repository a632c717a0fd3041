"""What a task returned or raised, in the form that the ledger stores. Nothing that it hands over can make this fail."""

import json
import logging
import traceback
from dataclasses import replace
from typing import Any

from celery.exceptions import SoftTimeLimitExceeded
from django.core.serializers.json import DjangoJSONEncoder

from teei.jobs.errors import LONGEST_WAIT, GiveUp, NotDispatched, RetryLater
from teei.jobs.ledger.finish import AttemptResult
from teei.jobs.models import AttemptOutcome
from teei.jobs.policies.policy import Policy
from teei.jobs.text import storable, summary

logger = logging.getLogger("jobs")


def as_json(value: Any, policy: Policy) -> tuple[str | None, str]:
    """Or else why not."""
    if value is None:
        return None, ""
    try:
        text = json.dumps(value, cls=DjangoJSONEncoder, allow_nan=False)
        if len(text) > policy.max_bytes:
            raise ValueError(f"it is over {policy.max_bytes:,} bytes")
    except Exception as error:
        # The work is done, and a retry would not make its result fit.
        logger.warning("The result of %s is not stored: %s.", policy.name, summary(error))
        return None, summary(error)
    return text, ""


def head_traceback(error: BaseException, line: str) -> None:
    """Have this line stored above the error's traceback. The first word stands."""
    vars(error).setdefault("teei_heading", f"{line}\n")


def of_outage(error: BaseException) -> AttemptResult:
    """The run is handed back, which uses up none of its attempts."""
    failure = of_error(error)
    return replace(failure, how=AttemptOutcome.INTERRUPTED, reason=f"The database could not be used: {failure.reason}")


def of_error(error: BaseException) -> AttemptResult:
    how = AttemptOutcome.UNDISPATCHED if isinstance(error, NotDispatched) else AttemptOutcome.FAILED
    after = error.after if isinstance(error, RetryLater) else None  # A subclass may have set it unchecked.
    return AttemptResult(
        AttemptOutcome.TIMED_OUT if isinstance(error, SoftTimeLimitExceeded) else how,
        summary(error),
        storable(vars(error).get("teei_heading", "") + "".join(traceback.format_exception(error)), 20_000),
        final=isinstance(error, GiveUp),
        after=after if isinstance(after, int | float) and 0 < after < LONGEST_WAIT else 0,
    )
