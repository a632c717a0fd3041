"""Negative controls: how to remove each guard, so that a test can show what the guard prevents.

In its own process a test calls the `remove_guard` fixture. A real beat or worker that imports this module goes without
the guards named in its `WITHOUT` setting.
"""

import re
from contextlib import ExitStack, contextmanager, nullcontext
from datetime import timedelta
from pkgutil import resolve_name
from unittest import mock

from billiard.einfo import ExceptionInfo
from celery.app import trace
from celery.exceptions import Ignore
from django.conf import settings
from django.db import connection
from django.db.models import Q
from kombu.utils.json import loads

from teei.jobs import db
from teei.jobs.effects import fence
from teei.jobs.policies.lanes import Limits

FENCE = re.compile(r"teei_jobs_fence_v1\(.*?%\(checks_deadline\)s(, %\(is_new\)s)?\)")


def _execute(statement, params=None):
    with connection.cursor() as cursor:
        cursor.execute(statement, params)
        return cursor.fetchone() if cursor.description else None


def _edit(text, old, new):
    assert old in text, f"{old!r} is no longer there to be removed"
    return text.replace(old, new)


def replaced(target, stand_in):
    return lambda: mock.patch(f"teei.jobs.{target}", stand_in)


def edited(target, old, new):
    """A statement that Python holds."""
    return lambda: replaced(target, _edit(resolve_name(f"teei.jobs.{target}"), old, new))()


@contextmanager
def edited_function(name, old, new):
    """A database function, for every connection."""
    (definition,) = _execute("SELECT pg_get_functiondef(%s::regproc)", [name])
    _execute(_edit(definition, old, new))
    yield
    if not connection.in_atomic_block:
        _execute(definition)


def in_summary(old, new):
    return lambda: edited_function("teei_jobs_summarise_v1", old, new)


@contextmanager
def dropped_index(name):
    """Outside a transaction, its table is emptied afterwards so that it can be built again."""
    table, definition = _execute("SELECT tablename, indexdef FROM pg_indexes WHERE indexname = %s", [name])
    _execute(f"DROP INDEX {name}")
    yield
    if not connection.in_atomic_block:
        _execute(f"DELETE FROM {table}; {definition}")


def until_rollback(statement):
    assert connection.in_atomic_block, "Only a rollback brings this guard back."
    return nullcontext(_execute(statement))


def _ignored_in_a_cycle():
    try:
        raise Ignore
    except Ignore as ignore:
        told = ExceptionInfo(internal=True)  # Its frame holds it, and it holds the exception, which holds the frame.
        return trace.trace_ok_t(told, trace.TraceInfo("IGNORED", ignore), None, None)


def _raise(message, error):
    raise error


def _has_arguments(message):
    return message.arguments is not None


def _without_headers(text):
    stored = loads(text)
    return {**stored, "headers": {}} if isinstance(stored, dict) else stored


_ALWAYS_FALSE = property(lambda _: False, lambda *_: None)


class _Unfenced:
    """Stands in for the database, to the fenced statements of this process alone."""

    def __getattr__(self, name):
        return getattr(db, name)

    def call(self, statement, /, **params):
        unfenced, found = FENCE.subn("true", statement)
        assert found or statement == fence.MAY_BEGIN
        return db.call(unfenced, **params)


REMOVALS = {
    # The ledger
    "fence": replaced("effects.fence.db", _Unfenced()),
    "one claim at a time": lambda: edited_function(
        "teei_jobs_claim_v1", "t.claimed_at IS NULL AND (\n        inline OR", "(true OR"
    ),
    "timing a run's end": lambda: edited_function(
        "teei_jobs_finish_v1", "now := clock_timestamp()", "now := statement_timestamp()"
    ),
    "timing an attempt's end": lambda: edited_function(
        "teei_jobs_release_v1", "clock_timestamp(), attempt_outcome", "statement_timestamp(), attempt_outcome"
    ),
    "seats": replaced("ledger.claim.lanes", mock.Mock(of=lambda lane: Limits(seats=1000))),
    "one run in a seat": lambda: dropped_index("teei_one_per_seat"),
    "one run for a slot": lambda: dropped_index("teei_one_per_slot"),
    "no overlap": lambda: dropped_index("teei_no_overlap"),
    "unique keys": lambda: until_rollback("ALTER TABLE teei_jobs_key DROP CONSTRAINT teei_jobs_key_pkey"),
    "deadline at commit": lambda: until_rollback("SET CONSTRAINTS teei_jobs_deadline IMMEDIATE"),
    "order of slots": in_summary("failed AND slot < m.cleared_slot", "failed"),
    "only later slots make up": in_summary("failed AND slot < m.cleared_slot", "failed AND m.cleared_slot IS NOT NULL"),
    "ignoring old failures": in_summary("coalesce(slot >= m.cleared_slot, true)", "true"),
    "counting a run once": in_summary("m.failures - gone + added", "m.failures + 1"),
    "counting down": in_summary("- gone + added", "+ added"),
    "the first failed attempt": in_summary("min(a.ended_at)", "max(a.ended_at)"),
    "summarising an operator's change": replaced("operations.runs.summarise", lambda _: None),
    "reporting expired runs": lambda: edited_function(
        "teei_jobs_finish_v1", "bad := t.origin = 'enqueue'", "bad := false"
    ),
    "seeing a stalled run": edited(
        "reports.snapshot.queries.TICKETS", "WHERE under_way AND CASE", "WHERE false AND CASE"
    ),
    "keeping failures in a row": edited("retention.PRUNE_RUNS", "s.run_id = r.id", "false"),
    "cohorts by lateness": edited(
        "reports.snapshot.cohorts.COHORTS", "width_bucket(c.next_due,", "width_bucket(now(),"
    ),
    "skips set a task apart": edited("reports.snapshot.cohorts.COHORTS", "SELECT skip IN", "SELECT '' IN"),
    # Sweeps
    "held rows": edited("effects.row_claims.CLEAR", "t.fence = c.fence", "false"),
    "remembering rows": replaced("effects.sweeps.sweeper.stepped_rows", lambda *_, **__: set()),
    # Flows
    "stored steps": edited("effects.steps.STORED", "WHERE run_id = %(run)s", "WHERE false"),
    "stored children": edited("ledger.children.STORED", "WHERE c.parent_id = %(parent)s", "WHERE false"),
    "noticing changed arguments": replaced("api.children.Children._require_started", lambda *_: None),
    "holding an awaited child": lambda: edited_function("teei_jobs_await_v1", " FOR KEY SHARE", ""),
    "telling the parent": lambda: edited_function("teei_jobs_finish_v1", "waits_for = the_run", "false"),
    "repairing wake-ups": replaced("ledger.children.repair_wake_ups", lambda after: after),
    "refusing new work": lambda: edited_function("teei_jobs_fence_v1", "(is_new AND", "(false AND"),
    "ending as stopped": lambda: edited_function("teei_jobs_finish_v1", "AND (claimed_at IS NULL OR", "AND (true OR"),
    "reaching children": edited("ledger.stop.MARK", "parent_id = family.id", "false"),
    "marking late children": edited("delivery.stops.UNMARKED", "WHERE parent_id = s.run_id", "WHERE false"),
    "sparing children": edited("retention.PRUNE_RUNS", "c.run_id = r.id AND", "false AND"),
    "sparing uncertain children": replaced("api.children._may_be_redone", lambda _: True),
    "refusing release 1": lambda: edited_function("teei_jobs_refuse_v1", "RAISE check_violation", "RAISE DEBUG"),
    # Limits
    "spending a rate": lambda: edited_function("teei_jobs_claim_v1", "t.started_at IS NULL INTO", "false INTO"),
    "counting one claim at a time": lambda: edited_function("teei_jobs_claim_v1", "pg_advisory_xact_lock(", "("),
    "a partition's seats": lambda: edited_function("teei_jobs_claim_v1", "terms ->> 'seats_each'", "NULL"),
    "going to the back": lambda: edited_function("teei_jobs_take_turns_v1", "THEN clock_timestamp()", "THEN its.at"),
    "order across jobs": lambda: edited_function("teei_jobs_take_turns_v1", "(n = 1 OR", "(true OR"),
    "putting a turn off": lambda: edited_function("teei_jobs_take_turns_v1", "THEN opening END", "THEN now END"),
    "holding a debounced run": edited("ledger.open.DEBOUNCE", " FOR KEY SHARE", ""),
    "vouching for a group": replaced("ledger.groups.vouch", lambda *_: None),
    "closing a held run": edited("ledger.claim.TURN_AWAY", "debounce IS NOT NULL", "false"),
    "one debounced run": lambda: dropped_index("teei_one_per_debounce"),
    "waiting for the run before": lambda: edited_function("teei_jobs_state_v1", "o.debounce = t.debounce", "false"),
    "waking debounced runs": edited("delivery.admission.WAKE_DEBOUNCED", "s.obstacle IS NULL", "false"),
    # The owner
    "owner's fence": replaced("owner.lease.GUARD", "SELECT 1"),
    "evicting": replaced("db.end_transactions", lambda tag: None),
    "queue length": replaced("delivery.broker.Broker.depth", lambda *_: 0),
    "stepping down": replaced("owner.election.Candidate._keeps_failing", lambda _: False),
    "trying again": replaced("owner.loop.TRY_AGAIN_EVERY", timedelta.max),
    "outlasting a lock": replaced("owner.lease.OwnerLease.outlast_a_lock", lambda _: False),
    # The lookout
    "a sign of life": replaced("ledger.nodes.show_life", lambda *_: False),
    "telling a pooler": edited("ledger.nodes.SHOW_LIFE", "pg_backend_pid() = %(told)s::bigint", "true"),
    "disowning a session": replaced("lookout.sign.SignOfLife.disown", lambda _: None),
    "the time to answer": replaced("lookout.challenges.Challenge.is_over", lambda *_: True),
    "the time to come back": replaced("lookout.challenges.SETTLE", timedelta(0)),
    "trying a new connection": replaced("lookout.challenges.Challenges._could_answer", lambda _: True),
    "few judges": replaced("lookout.challenges.JUDGES", 1000),
    "whole leases": replaced("policies.policy.Policy.may_be_challenged", True),
    "hearing an attempt": edited("ledger.nodes.DECLARE_DEAD", "AND renewed_at BETWEEN claimed_at AND %(since)s", ""),
    "answering": replaced("worker.process.may_be_challenged", lambda: False),
    "a reaper gives way": replaced("ledger.reap.GIVE_WAY", "SELECT"),
    "reaping one by one": replaced("ledger.reap.together_or_alone", lambda ids, end, _: db.atomic()(end)(ids)),
    "standing in": replaced("delivery.stand_in.StandIn.look", lambda *_: None),
    "doubting the owner": replaced("delivery.stand_in.CUT_OFF_AFTER", 3600),
    "haste after a death": replaced("delivery.losses.JUST_DIED", timedelta(0)),
    # Delivery
    "windows": lambda: edited_function("teei_jobs_admit_v1", "room := least(room, most);", "room := most;"),
    "shares of a lane": lambda: edited_function("teei_jobs_admit_v1", "job = s.job AND queue = s.queue", "job = s.job"),
    "bookmarks": replaced("db.bookmarks.START_AFRESH_EVERY", 0),
    "remembering open transactions": lambda: edited_function("teei_jobs_written_v1", "bookmark -> 'open'", "'[]'"),
    "noticing a crash": lambda: edited_function("teei_jobs_earliest_v1", "stats_reset, ", ""),
    "streams": lambda: dropped_index("teei_ticket_stream"),
    "parking": lambda: edited_function("teei_jobs_admit_v1", "AND may_park", "AND false"),
    "waking": lambda: edited_function("teei_jobs_wake_v1", "IF FOUND AND", "IF false AND"),
    "reporting a bad message": replaced("delivery.first_sends.report", _raise),
    "telling a bad message from an outage": replaced("compat.publishing.is_refusal", lambda _: False),
    "hooks apart": replaced("delivery.first_sends.PATIENCE", 60),
    "remembering the hooks": replaced("delivery.messages.Message.needs_hooks", property(_has_arguments)),
    "stored headers": replaced("delivery.messages.loads", _without_headers),
    "looking a key up first": replaced("api.enqueuing.context", mock.Mock(leaves_a_trace=lambda _: False)),
    "sparing a lock's holder": replaced("policies.policy.Policy.may_lock_when_sent", _ALWAYS_FALSE),
    "listing what is held": replaced("worker.celery.fetched.Fetched.holds", []),
    "topping up": replaced("worker.celery.reporter.Reporter._top_up", lambda *_: None),
    # A worker
    "refusing async functions": replaced("effects.functions.call", lambda function, *args: function(*args)),
    "describing any error": replaced("worker.results.summary", str),
    "heartbeat": replaced("worker.heartbeat.Heartbeat.keeping", lambda *_: nullcontext()),
    "vouching": replaced("worker.celery.reporter.Reporter._vouch_for_children", lambda _: None),
    "timer": replaced("worker.process.killed_after", lambda _: nullcontext()),
    "knowing of a stop": replaced("compat.tasks.was_told_to_stop", lambda: False),
    "postponing": replaced("worker.process.undisturbed", nullcontext),
    "cleaning": replaced("worker.session.RESET", ""),
    "freeing tracebacks": replaced("compat.tracing.ignored", _ignored_in_a_cycle),
    "reconnecting": replaced("compat.reconnecting.protect", lambda _: None),
    "unwatching a socket": replaced("compat.reconnecting._unwatch_before_closing", lambda *_: None),
    "giving up on a torn result": replaced("compat.children.give_up_on_torn_results", lambda _: None),
    "sparing receipts": replaced("compat.redis_unacked.Receipts.take_over", lambda *_: None),
    "giving back": replaced("compat.redis_unacked.Receipts._write", lambda *_: None),
    "dropping timers": replaced("compat.timers.drop_cancelled", lambda _: None),
    "hiding arguments": replaced("compat.sentry._without_arguments", lambda event, hint: event),
    "pausing a job": lambda: edited_function("teei_jobs_state_v1", "WHERE p.job = t.job", "WHERE false"),
    "passing over a paused job": lambda: edited_function("teei_jobs_admit_v1", "paused,job paused}", "paused}"),
    # Connections
    "watching for silence": replaced("db.silence.watch", lambda *_: None),
    "read committed": replaced("db.read_committed.PREFIX", "SET LOCAL jit = off;"),
    "handing back": replaced("effects.blame.is_our_outage", lambda _: False),
    "the login role": replaced("db.AS_LOGIN", "SELECT;"),
    "a fresh list of sessions": replaced("db.LOOK_AFRESH", ""),
    "read-only as an outage": replaced("db.READ_ONLY", "none"),
    "passing the pool by": replaced("db.own.with_timeouts", lambda settings, **_: settings),
    "the broker's timeouts": replaced("delivery.broker.notice_silence", lambda _: None),
    "the caller's tag": lambda: edited_function("teei_jobs_fence_v1", "IF checks_deadline THEN", "IF true THEN"),
    # Operators
    "leaving changed runs alone": replaced("operations.bulk_parts.is_unchanged", lambda *_: True),
    "asking before a save": replaced("admin.merging.MergingForm._ask", lambda *_: None),
    "searching attempts": replaced("reports.search._with_error", lambda text: Q(reason__icontains=text)),
    "submitting once": replaced("ledger.submissions.earlier", lambda _: None),
    "acting on what was shown": replaced("admin.operation.Operation.require_as_shown", lambda *_: None),
}


@contextmanager
def without(*guards):
    stack = ExitStack()
    try:
        for guard in guards:
            stack.enter_context(REMOVALS[guard]())
        yield
    finally:
        stack.close()


_for_good = ExitStack()
_for_good.enter_context(without(*getattr(settings, "WITHOUT", ())))
