"""Where we join Celery. Importing this connects the receivers."""

import logging
from collections.abc import Iterable
from typing import Any
from uuid import uuid4

from billiard.exceptions import WorkerLostError
from celery import current_app, signals

from teei.jobs import conf, db
from teei.jobs.compat import children, consuming, reconnecting, revoking, silent_redis, support, tasks, ticks, tracing
from teei.jobs.delivery import broker
from teei.jobs.delivery.messages import RUN_HEADER, is_replaceable
from teei.jobs.ledger import nodes
from teei.jobs.policies import registry
from teei.jobs.worker import process
from teei.jobs.worker.celery.intake import intake, publishing
from teei.jobs.worker.celery.reporter import Reporter

logger = logging.getLogger("jobs")

#: Seconds for which a terminate command waits for its run to be cancelled, before the process is signalled anyway.
CANCEL_WITHIN = 2.0

_reporters: list[Reporter] = []

tracing.surround(lambda *message: intake.receive(*message))


@signals.worker_init.connect
def prepare(sender: Any, **_: Any) -> None:
    app = sender.app
    support.require(app)
    nodes.this_worker = uuid4()
    intake.dedicated = tasks.runs_one_at_a_time(sender)
    if tasks.is_default(app, "broker_connection_max_retries"):
        app.conf.broker_connection_max_retries = None  # Else a long outage of the broker ends the worker.
    broker.notice_silence(app)
    consuming.lighten(app, is_replaceable)
    app.steps["consumer"].update([children.WatchChildren, silent_redis.WatchRedis])
    for task in app.tasks.values():
        registry.align_time_limits(task)


@signals.worker_process_init.connect
def prepare_child(**_: Any) -> None:
    """A child that was spawned, not forked, has inherited nothing."""
    intake.dedicated = True
    for task in current_app.tasks.values():
        registry.align_time_limits(task)


@signals.before_task_publish.connect
def notice_publish(headers: dict[str, Any], body: Any, **_: Any) -> None:
    if RUN_HEADER in headers:
        publishing(headers, body)
    ticks.mark_outgoing(headers)  # Second, since the above may take the mark of a tick off.


@signals.beat_init.connect
def mark_stock_ticks(sender: Any, **_: Any) -> None:
    ticks.mark_ticks_of(sender.scheduler)


@signals.worker_ready.connect
def start_reporting(sender: Any, **_: Any) -> None:
    reconnecting.protect(sender)
    children.give_up_on_torn_results(sender)
    revoking.listen_to_stamps(notice_terminate_by_stamp)
    if problem := db.unfit():
        logger.error(problem)
        return
    if not conf.armed():
        logger.warning("JOBS_ARMED arms nothing here, so this worker runs no job and no periodic task.")
    elif not intake.dedicated:
        logger.warning("Only the prefork and solo pools can stop a job at its time_limit; here it just cannot commit.")
    _reporters.append(Reporter(sender))
    _reporters[-1].start()


@signals.task_received.connect
def notice_fetched(request: Any, **_: Any) -> None:
    if _reporters and RUN_HEADER in request.request_dict:
        _reporters[-1].fetched(request)


@signals.task_failure.connect
def notice_dead_child(task_id: str, exception: BaseException, **_: Any) -> None:
    # A run's messages share their id, and its next attempt may have started before Celery gets to say this.
    if _reporters and isinstance(exception, WorkerLostError) and not tracing.is_running(task_id):
        _reporters[-1].child_died(task_id)


@signals.task_revoked.connect
def notice_dropped(request: Any, expired: bool, terminated: bool, **_: Any) -> None:
    """Its run was running at the revoke, or was revoked by a stamp. Workers would drop each copy too, for ever."""
    # A cold shutdown also reports its tasks as terminated.
    if _reporters and not expired and request.get(RUN_HEADER) and (not terminated or tracing.is_revoked(request.id)):
        _reporters[-1].revoked([request.id])


def notice_revoke(task_ids: Iterable[str], terminate: bool, sent: dict[str, Any]) -> None:
    if _reporters:
        who, why = (str(sent.get(name) or "") for name in ("who", "why"))
        stored = _reporters[-1].revoked(list(task_ids), terminate=terminate, who=who, why=why)
        # If the process got its signal first, it would store the attempt as lost or handed back.
        if terminate:
            stored.wait(CANCEL_WITHIN)


def notice_terminate_by_stamp(request: Any) -> None:
    if RUN_HEADER in request.request_dict:
        notice_revoke([request.id], True, {})


revoking.listen(lambda *command: notice_revoke(*command))


@signals.worker_shutting_down.connect
def ask_sweeps_to_yield(**_: Any) -> None:
    process.announce_stop()


@signals.worker_shutdown.connect
def stop_reporting(**_: Any) -> None:
    while _reporters:
        _reporters.pop().stop()
