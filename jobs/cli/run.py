"""Run a periodic task or a job once, here or on a worker.

The run is recorded as manual: it leaves the schedule alone, and proves nothing to health. A flow is followed to its
end, and those of its children that no worker takes are run here.
"""

import json
import signal
import traceback
from argparse import ArgumentParser
from typing import Any

from celery import current_app
from django.core.management.base import BaseCommand, CommandError

from teei.jobs import db, operations
from teei.jobs.api import here
from teei.jobs.api.drafts import draft_of
from teei.jobs.cli import common, flow_bar
from teei.jobs.compat import framework
from teei.jobs.compat.tasks import this_app
from teei.jobs.db import tenants
from teei.jobs.effects.sweeps import progress_bar
from teei.jobs.errors import Refused
from teei.jobs.ledger.open import Draft, open_runs
from teei.jobs.models import Origin, Run, RunOutcome
from teei.jobs.models.sweeps import Sweep
from teei.jobs.policies import registry
from teei.jobs.schedule import entries
from teei.jobs.text import printable, suggest


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", help="a periodic task, whose own arguments are used, or a job")
    parser.add_argument("--args", dest="job_args", metavar="JSON", help="a job's arguments, as a list")
    parser.add_argument("--kwargs", dest="job_kwargs", metavar="JSON", help="a job's keyword arguments, as an object")
    parser.add_argument("--enqueue", action="store_true", help="hand it to a worker, as a plain task always is")
    parser.add_argument("--force", action="store_true", help="run it here even though it is not armed here")
    common.add_signature(parser)


def handle(command: BaseCommand, name: str, enqueue: bool, force: bool, **options: Any) -> None:
    draft = _draft(name, _json(options["job_args"], list, "--args"), _json(options["job_kwargs"], dict, "--kwargs"))
    policy = draft.policy
    if enqueue or policy.plain:
        operations.queue(draft, **common.signature(options))
        command.stdout.write(f"Queued run {draft.id} of {policy.name}.")
        return
    if policy.refusal and not (force and policy.belongs_here):
        way_out = "Pass --force to run it anyway." if policy.belongs_here else "Pass --enqueue to send it there."
        raise Refused(f"{policy.refusal} {way_out}")

    if draft.options.get("headers") and tenants.exist():
        raise Refused(f"The headers of {name} may name a tenant, and only a worker reads them. Pass --enqueue.")

    draft.taken = True
    with db.atomic():
        open_runs([draft])
        operations.log("run", policy.name, **common.signature(options), cursor_id=draft.cursor_id, run_id=draft.id)
    terminal = framework.stream_of(command.stderr)
    try:
        with progress_bar.shown_on(terminal), flow_bar.shown_on(terminal, draft.id, policy.name):
            here.run(current_app.tasks[policy.name], draft.id, may_kill=True)
    except KeyboardInterrupt:
        if Run.objects.filter(pk=draft.id, outcome=None).exists():
            command.stderr.write(f"Run {draft.id} is left to the workers. To end it: jobs stop {draft.id}")
        raise SystemExit(128 + signal.SIGINT) from None
    except Exception as error:
        if Run.objects.filter(pk=draft.id, outcome=None, ticket__started_at=None).exists():
            operations.cancel(draft.id, **{**common.signature(options), "why": "Another run was under way."})
            raise Refused(f"A run of {name} is under way. Pass --enqueue to run after it.") from error
        if cancelled := Run.objects.filter(pk=draft.id, outcome=RunOutcome.CANCELLED).first():
            raise CommandError(
                printable(f"Run {draft.id} of {policy.name} was cancelled. {cancelled.reason}")
            ) from None
        command.stderr.write(traceback.format_exc())
        raise CommandError(f"Run {draft.id} of {policy.name} failed.") from error
    run = Run.objects.get(pk=draft.id)
    command.stdout.write(" ".join(filter(None, [f"Run {run.pk} of {run.job} {run.outcome}.", run.reason])))
    for sweep in Sweep.objects.filter(run=run).order_by("pk"):
        command.stdout.write(str(sweep))
    if run.result_json:
        command.stdout.write(run.result_json)


def _draft(typed: str, args: list[Any] | None, kwargs: dict[str, Any] | None) -> Draft:
    tasks, jobs = common.task_names(), registry.jobs()
    pins = entries.read(this_app()).pins
    if name := common.choose(typed, tasks):
        draft = operations.draft_now(common.periodic_task(name))
        if args is None and kwargs is None:
            return draft
        typed = draft.policy.name
    elif (name := common.choose(typed, pins)) and pins[name]["task"] in jobs:  # No beat has made its row yet.
        typed = pins[name]["task"]
        if args is None and kwargs is None:
            return Draft(registry.policy(typed), Origin.MANUAL, f"[{pins[name]['args']},{pins[name]['kwargs']}]")
    if not (name := common.choose(typed, jobs)):
        raise Refused(f"There is no periodic task or job called {typed!r}.{suggest(typed, [*tasks, *pins, *jobs])}")
    try:
        return draft_of(jobs[name], Origin.MANUAL, args or [], kwargs or {})
    except (TypeError, ValueError, RecursionError) as error:
        raise Refused(str(error)) from error


def _json(typed: str | None, kind: type, flag: str) -> Any:
    if typed is None:
        return None
    try:
        if isinstance(value := json.loads(typed), kind):
            return value
    except (ValueError, RecursionError):
        pass
    example = "'[1, \"a\"]'" if kind is list else "'{\"id\": 1}'"
    raise Refused(f"{flag} takes JSON, like {example}.")
