"""What an operator can do, by command or in the admin. Each is logged with who and why, or raises `Refused`."""

from teei.jobs.ledger.journal import log
from teei.jobs.operations import bulk
from teei.jobs.operations.backfilling import LARGE_BACKFILL, LARGEST_BACKFILL, Backfill, backfill
from teei.jobs.operations.job_pauses import pause_job, resume_job
from teei.jobs.operations.runs import cancel, draft_now, queue, retry, run_now, settle, stop
from teei.jobs.operations.tasks import cursor_of, ending, pause, reset_to_pinned, resume

__all__ = [
    "LARGEST_BACKFILL",
    "LARGE_BACKFILL",
    "Backfill",
    "backfill",
    "bulk",
    "cancel",
    "cursor_of",
    "draft_now",
    "ending",
    "log",
    "pause",
    "pause_job",
    "queue",
    "reset_to_pinned",
    "resume",
    "resume_job",
    "retry",
    "run_now",
    "settle",
    "stop",
]
