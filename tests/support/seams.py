"""The sizes that tests shrink, and the steps that they interrupt, with the `tune` fixture."""

from pkgutil import resolve_name

SEAMS = {
    "most slots waiting": "owner.firing.MOST_WAITING",
    "finding edited rows": "owner.following.edited",
    "owner gives up after": "owner.election.GIVE_UP_AFTER",
    "choosing runs to send": "delivery.admission.admit",
    "bookmarks start afresh every": "db.bookmarks.START_AFRESH_EVERY",
    "resetting a session": "worker.session.RESET",
    "loading tasks": "policies.registry.load",
    "head start of a time limit": "policies.registry.HEAD_START",
    "warning about a privilege": "ledger.reap._privilege",
    "budget left": "worker.attempt.Attempt.remaining",
    "should yield": "worker.attempt.Attempt.should_yield",
    "is stopping": "worker.process.is_stopping",
    "noting a success": "worker.attempt.Attempt.success",
    "a stopping worker stores for": "worker.storing.STORE_FOR",
    "a slice": "worker.groups.group.SLICE",
    "a round": "worker.groups.group.ROUND",
    "a drain's patience": "worker.groups.drain.PATIENCE",
    "asking about silence after": "db.silence.ASK_AFTER",
    "rows in a page": "effects.sweeps.routes.PAGE",
    "rows seen past a limit": "effects.sweeps.routes.LOOK_PAST_LIMIT",
    "rows are fresh for": "effects.sweeps.routes.FRESH_FOR",
    "rows are fresh until": "effects.sweeps.routes._fresh_until",
    "reading portions": "effects.sweeps.routes.portions",
    "reading rows to claim": "effects.sweeps.rows.Rows.first",
    "progress is stored every": "effects.sweeps.progress.STORE_EVERY",
    "most tracebacks": "effects.sweeps.stepping.MOST_TRACEBACKS",
    "running threads": "effects.sweeps.threads.together",
}


def path(seam):
    return f"teei.jobs.{SEAMS[seam]}"


def current(seam):
    return resolve_name(path(seam))
