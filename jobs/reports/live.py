"""The state of a live run, from `teei_jobs_state_v1`, and the shorter list of words that people see it by."""

import json
from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from django.db.models import TextField
from django.db.models.expressions import RawSQL

from teei.jobs import db

#: The word for each state: in a run's first attempt or a wait of its own choice, and in a later attempt.
WORDS = {
    "running": ("running", "running"),
    **dict.fromkeys(("delayed", "blocked", "ready", "sent"), ("waiting", "retrying")),
}
WORDS_JSON = json.dumps(WORDS)

WORD_OF_RUN = """
SELECT %s::jsonb -> s.state ->> (t.attempt > 1 AND t.waiting = '')::int
FROM teei_jobs_ticket t, teei_jobs_state_v1(t, statement_timestamp()) s WHERE t.run_id = teei_jobs_run.id
"""

RUNS_WITH_WORD = """
SELECT t.run_id FROM teei_jobs_ticket t, teei_jobs_state_v1(t, statement_timestamp()) s
WHERE %s::jsonb -> s.state ->> (t.attempt > 1 AND t.waiting = '')::int = %s
"""

# A run that became a later slot's keeps its old due time, as its place in line.
LIVE_RUNS = """
SELECT t.run_id, s.state, s.obstacle, t.send_error, t.queue, t.lane, t."group", t.fence, t.attempt,
    CASE WHEN coalesce(s.obstacle NOT IN ('children', 'stop'), true) THEN greatest(t.due_at, least(t.slot, %(now)s)) END
        AS due_at,
    EXISTS (SELECT FROM teei_jobs_stop WHERE run_id = t.run_id) AS is_stopped,
    t.started_at, t.claimed_at, t.lease_until, t.deadline, t.worker,
    CASE WHEN t.claimed_at IS NULL THEN coalesce(t.message_id, t.run_id)::text ELSE t.task_id END AS task_id
FROM teei_jobs_ticket t, teei_jobs_state_v1(t, %(now)s) s WHERE t.run_id = ANY(%(ids)s::uuid[])
"""

WAITS_FOR = {
    "late": "It was not started within its max_late, and waits for the owner to skip it.",
    "group paused": "It waits for its group, {group}, to be resumed.",
    "job paused": "It waits for its job to be resumed.",
    "paused": "It waits for its periodic task to be resumed.",
    "overlap": "It waits for another run of its periodic task to end, as they may not overlap.",
    "debounce": "It waits for the run before it with the same debounce key to end.",
    "unsendable": "Its message cannot be made, and is tried again until it can: {send_error}",
    "children": "It waits for its children, and holds no worker.",
    "sleep": "It sleeps, and holds no worker.",
    "snooze": "It snoozes, and holds no worker.",
    "stop": "It ends once its children have.",
}


@dataclass(frozen=True)
class LiveRun:
    run_id: UUID
    state: str
    obstacle: str | None
    send_error: str
    #: Empty until its router has chosen.
    queue: str
    lane: str
    group: str
    #: None if only the end of other runs can make it due.
    due_at: datetime | None
    is_stopped: bool
    fence: int
    attempt: int
    started_at: datetime | None
    claimed_at: datetime | None
    lease_until: datetime | None
    deadline: datetime | None
    worker: str
    #: Of the message that it runs from, or that it will be sent in. Empty if it runs inline.
    task_id: str

    @property
    def running(self) -> bool:
        return self.state == "running"

    @property
    def chose_to_wait(self) -> bool:
        return self.state == "delayed" and bool(self.obstacle)

    @property
    def word(self) -> str:
        """Without regard to its attempts."""
        return WORDS[self.state][0]

    @property
    def waits_for(self) -> str:
        """A sentence, if it is due and has not started, or chose to wait."""
        if self.obstacle:
            return WAITS_FOR[self.obstacle].format(group=self.group, send_error=self.send_error)
        if self.state == "ready":
            return "It waits for its turn in its lane." if self.lane else "It waits for its turn to be sent."
        return "No worker has claimed its message yet." if self.state == "sent" else ""


def of(run_ids: list[UUID], now: datetime) -> dict[UUID, LiveRun]:
    """Those of these runs that have not ended."""
    return {row["run_id"]: LiveRun(**row) for row in db.rows(LIVE_RUNS, ids=run_ids, now=now)}


def held_by_pause(run_id: UUID) -> str:
    """A sentence, if it is."""
    run = of([run_id], db.now()).get(run_id)
    held = {"group paused": "group", "job paused": "job", "paused": "periodic task"}.get((run and run.obstacle) or "")
    return f"It waits for the pause of its {held} to end." if held else ""


def word_of_run() -> RawSQL:
    """For a query of runs. Null for one that has ended."""
    return RawSQL(WORD_OF_RUN, [WORDS_JSON], TextField())


def runs_with(word: str) -> RawSQL:
    return RawSQL(RUNS_WITH_WORD, [WORDS_JSON, word])
