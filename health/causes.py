"""The words of a verdict: how a job is, how much that matters, why, and what to do."""

from django.db.models import TextChoices


class Severity(TextChoices):
    OK = "ok", "OK"
    WARNING = "warning"
    CRITICAL = "critical"

    @property
    def rank(self) -> int:
        """Also the exit status of `manage.py health`."""
        return RANKS[self]


RANKS = {severity: rank for rank, severity in enumerate(Severity)}


class State(TextChoices):
    HEALTHY = "healthy"
    DEGRADED = "degraded"
    FAILING = "failing"
    OVERDUE = "overdue"
    UNKNOWN = "unknown"
    PAUSED = "paused"
    DISARMED = "disarmed"


class Cause(TextChoices):
    # Nothing is wrong.
    FINE = "fine"
    NEVER_RAN = "never_ran", "Not run yet"
    NOT_WATCHED = "not_watched", "Not watched"
    DISARMED = "disarmed"
    PAUSED = "paused"
    DISABLED = "disabled"

    # Something that many jobs need.
    DATABASE = "database", "Database trouble"
    BLIND = "blind", "Cannot judge"
    NEVER_ARMED = "never_armed", "JOBS_ARMED not set"
    NO_OWNER = "no_owner", "No owner"
    OWNER_BEHIND = "owner_behind", "Owner is behind"
    BROKER_DOWN = "broker_down", "Broker is down"
    NO_WORKER = "no_worker", "No worker"
    DEPLOYMENT_SILENT = "deployment_silent", "Deployment not answering"
    WORKERS_BUSY = "workers_busy", "Workers are busy"
    LANE_FULL = "lane_full", "Lane is full"
    LANE_AT_LIMIT = "lane_at_limit", "Lane is at its limit"
    STOCK_BEAT = "stock_beat", "Stock beat is ticking"
    OWNERS_DISAGREE = "owners_disagree", "Beats disagree"
    PEER = "peer", "Peer is unhealthy"

    # One job.
    MISSING_ROW = "missing_row", "Missing row"
    BROKEN_ROW = "broken_row", "Broken row"
    UNKNOWN_TASK = "unknown_task", "Unknown task name"
    ARMED_UNEVENLY = "armed_unevenly", "Armed unevenly"
    UNSENDABLE = "unsendable", "Cannot be sent"
    ALWAYS_LATE = "always_late", "Slots keep being skipped"
    LONG_PAUSE = "long_pause", "Long pause"
    LONG_RUN = "long_run", "Long run, no limit"
    LONG_WAIT = "long_wait", "Held up by a flow"
    HELD_UP = "held_up", "Held up by a run"
    EXPIRED = "expired", "Not started in time"
    UNREADABLE = "unreadable", "Unreadable row"
    UNCERTAIN = "uncertain", "Uncertain run"
    FAILED = "failed"
    UNDISPATCHED = "undispatched", "Not dispatched"
    RETRYING = "retrying"
    DEGRADED = "degraded"
    BACKLOG = "backlog"

    @property
    def advice(self) -> str:
        return ADVICE.get(self, "")


ADVICE = {
    Cause.DATABASE: "Check PostgreSQL, and that migrations have run. Jobs resume by themselves once it is back.",
    Cause.BLIND: "Read the traceback in that process's log. Until it is fixed, nothing else is alerted.",
    Cause.NEVER_ARMED: "Set JOBS_ARMED to ['*'] where jobs should run, and to [] where they should not.",
    Cause.NO_OWNER: "Start an armed beat in the deployment that JOBS_OWNER names, with teei.jobs.beat.Scheduler.",
    Cause.OWNER_BEHIND: "Read the owner's log, and restart that beat so that another takes over.",
    Cause.BROKER_DOWN: "Start the broker, or fix the way to it. Nothing is lost: waiting runs are sent again.",
    Cause.NO_WORKER: "Start a worker on that queue, or correct the queue's name.",
    Cause.DEPLOYMENT_SILENT: "Start that deployment's worker, on this database and this broker.",
    Cause.WORKERS_BUSY: "See what the queue's workers are running. Add workers, or give slow jobs their own queue.",
    Cause.LANE_AT_LIMIT: "Nothing is stuck. Raise the limit in JOBS_LANES, or give the job a longer grace.",
    Cause.LANE_FULL: "See which runs hold the lane's seats. Cancel a stuck one, or add seats in JOBS_LANES.",
    Cause.STOCK_BEAT: "Stop the beat that runs another scheduler. Look for a -S flag, or a worker started with -B.",
    Cause.OWNERS_DISAGREE: "Give JOBS_OWNER the same value in every deployment that shares this database.",
    Cause.PEER: "Check that deployment's web process, then its own health page.",
    Cause.MISSING_ROW: "Restart beat with this code and these settings, and read its log.",
    Cause.BROKEN_ROW: "Correct the periodic task in the admin, or its entry in CELERY_BEAT_SCHEDULE.",
    Cause.UNKNOWN_TASK: "Correct the task's name, or restart the workers with code that has it.",
    Cause.ARMED_UNEVENLY: "Give beat and the workers the same JOBS_ARMED, and restart them.",
    Cause.UNSENDABLE: "Fix the router, queue or result backend (see beat's log). The runs then go by themselves.",
    Cause.ALWAYS_LATE: "Give its queue more workers, or raise its max_late or expires.",
    Cause.LONG_PAUSE: "Resume it, or take it out of the schedule if it is no longer wanted.",
    Cause.LONG_RUN: "Cancel the run if it is stuck, and give the task a time_limit.",
    Cause.LONG_WAIT: "Open the run to see what it waits for. Stop it, or let runs wait side by side: overlap=True.",
    Cause.HELD_UP: "Read that run's last error. Cancel it, or fix the cause and retry it now.",
    Cause.EXPIRED: "See why its workers were late. Then retry the runs, or settle them if they no longer matter.",
    Cause.UNREADABLE: "Save its periodic task again in the admin, or delete it. Other jobs are judged as usual.",
    Cause.UNCERTAIN: "Find out whether the run had its effect. Then settle it, or retry it.",
    Cause.FAILED: "Read the failed run's traceback and fix the cause. Then retry the run, or settle it.",
    Cause.UNDISPATCHED: "Check the service that should have taken the work, then retry the run.",
    Cause.RETRYING: "Read the last attempt's error. The run goes on by itself once the cause is gone.",
    Cause.DEGRADED: "Read the run's reason: it finished without part of its work.",
    Cause.BACKLOG: "Work comes faster than it is done. Add workers, or for a sweep raise its limit or concurrency.",
}
