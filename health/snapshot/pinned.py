"""This process's pinned table. Reading a thousand entries takes longer than all the queries, so it is kept."""

from teei.jobs.compat.tasks import this_app
from teei.jobs.owner import entries

_last: tuple[dict[str, object], entries.Table] | None = None


def table() -> entries.Table:
    global _last
    app = this_app()
    app.finalize(auto=True)
    schedule = dict(app.conf.beat_schedule or {})
    if _last is None or _last[0] != schedule:
        _last = schedule, entries.read(app)
    return _last[1]
