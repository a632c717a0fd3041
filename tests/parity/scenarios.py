"""Each scenario is a periodic task that has one slot as beat starts, and what is then done to it."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from uuid import uuid4

from django.utils import timezone
from django_celery_beat.models import ClockedSchedule, IntervalSchedule, PeriodicTask, PeriodicTasks

from tests.support.waiting import until

#: The worker consumes it only once each scenario's `meanwhile` is over.
HELD = {"queue": "held"}


@dataclass(frozen=True)
class Scenario:
    name: str
    task: str
    args: tuple = ()
    #: More columns of its row, or a function that makes them.
    row: dict | Callable = field(default_factory=dict)
    #: Called with the stage and the scenario's name, once its first message has been published.
    meanwhile: Callable | None = None
    #: When it is over, if that is not when each message that was published has ended.
    is_over: Callable | None = None
    #: What the set-up must have: any of "worker", "chords", "prefork" and "patience".
    needs: tuple = ()
    #: Its facts, if not all that the project saw is to be compared.
    facts: Callable | None = None


def one_off():
    clocked = ClockedSchedule.objects.create(clocked_time=timezone.now())
    return {"interval": None, "clocked": clocked, "one_off": True, "last_run_at": None}


def often():
    return {"interval": IntervalSchedule.objects.create(every=200_000, period="microseconds"), "queue": "unread"}


def row_of(name):
    return PeriodicTask.objects.get(name=name)


def is_spent(stage, name):
    if not row_of(name).enabled:
        return True
    if stage.saw(name, "task_postrun"):
        PeriodicTasks.update_changed()  # Stock beat disables it only when it next reads its rows.
    return False


def send_twice(stage, name):
    stage.push(stage.message(name))


def copy_on_our_side(stage, name):
    """Stock beat sends no copies. So whatever differs here is a trace of ours."""
    if stage.is_ours:
        stage.push(stage.message(name))


def precede_on_our_side(stage, name):
    """With the message of a run that is no more."""
    if stage.is_ours:
        message, run = stage.message(name), str(uuid4())
        message["headers"] |= {"id": run, "teei_run": run}
        stage.push(message, first=True)


def lose(stage, name):
    stage.broker.lrem("held", 1, stage.raw_message(name))


def revoke(stage, name):
    assert stage.control.revoke(stage.first_id(name), reply=True, limit=1, timeout=60)


def terminate(stage, name):
    stage.wait_for(lambda: stage.saw(name, "asleep"))
    assert stage.control.revoke(stage.first_id(name), terminate=True, reply=True, limit=1, timeout=60)


def disable(stage, name):
    row = row_of(name)
    row.enabled = False
    row.save(update_fields=["enabled"])
    stage.wait_for(lambda: not stage.is_ours or stage.has_ended(name))


def let_expire(stage, name):
    expires = stage.message(name)["headers"]["expires"]
    until(lambda: timezone.now().isoformat() > expires)


def expiry(stage, name):
    """How long after the slot it expires, as against the 900 s of its row."""
    expires = datetime.fromisoformat(stage.saw(name, "task_prerun")[0]["details"]["request"]["expires"])
    return {"expires": "from the slot" if expires - stage.slot == timedelta(seconds=900) else "from the send"}


def has_had_ten_slots(stage, name):
    if stage.is_ours:
        return sum(stage.runs(name).exclude(skip="backlog").values_list("slots", flat=True)) >= 10 and stage.saw(name)
    return len(stage.saw(name, "after_task_publish")) >= 10


def waiting(stage, name):
    """A slot that falls due just while the one before is being sent does not replace it, so there may be two."""
    return {"waiting": "few" if stage.broker.llen("unread") < 5 else "many"}


def only_ours_runs(stage, name):
    return stage.saw(name, "task_postrun") if stage.is_ours else stage.saw(name)


def only_stock_runs(stage, name):
    return stage.is_ours or stage.saw(name, "task_postrun")


def ours_runs_again(stage, name):
    return stage.saw(name, "task_postrun" if stage.is_ours else "task_failure")


def runs(stage, name):
    return {"runs": len(stage.saw(name, "task_prerun"))}


def in_any_order(stage, name):
    """A task's replacement has its id, and may start before the task has ended."""
    return {
        "heard": sorted(line["what"] for line in stage.saw(name)),
        "states": sorted(line["details"]["state"] for line in stage.saw(name, "task_postrun")),
        "results": [line["details"]["result"] for line in stage.saw(name, "task_success")],
    }


def ran_twice_on_stock(stage, name):
    return len(stage.saw(name, "task_postrun")) >= (1 if stage.is_ours else 2)


WORKER, SLOW, KILLS = ("worker",), ("worker", "patience"), ("worker", "patience", "prefork")

SCENARIOS = [
    Scenario("plain", "echo", (1, "two"), {"kwargs": json.dumps({"three": [3]})}),
    Scenario("failure", "fails"),
    Scenario("surroundings", "looks_around"),
    Scenario("no-result", "no_result"),
    Scenario("acks-late", "late_ack"),
    Scenario("ignore", "ignores"),
    Scenario("reject", "rejects"),
    Scenario("one-off", "echo", row=one_off, is_over=is_spent, needs=WORKER),
    # Routing
    Scenario("row-options", "echo", row={"queue": "other", "priority": 3, "headers": '{"team": "red"}'}),
    Scenario("row-exchange", "echo", row={"exchange": "papers", "routing_key": "news.sport"}, needs=WORKER),
    Scenario("route-map", "by_map"),
    Scenario("router", "by_router"),
    Scenario("task-options", "with_options"),
    # Base classes
    Scenario("base-class", "changed", ("given",)),
    Scenario("lock", "locked", ("a",)),
    Scenario("lock-taken", "locked", ("taken",)),
    Scenario("lock-retry", "locked_and_retries", ("b",)),
    Scenario("base-raises", "raises_when_sent", is_over=only_ours_runs, needs=SLOW, facts=runs),
    # Retries
    Scenario("retry", "retries", (2,)),
    Scenario("retry-exhausted", "retries", (3,)),
    Scenario("retry-elsewhere", "retries_elsewhere"),
    Scenario("autoretry", "autoretries"),
    # What it starts
    *(Scenario(what, "starts", (what,)) for what in ("eta", "links", "errbacks", "chain", "group")),
    Scenario("headers-passed-on", "starts", ("headers",), needs=WORKER),
    Scenario("chord", "starts", ("chord",), needs=("chords",)),
    Scenario("replace", "replaces_itself", facts=in_any_order),
    Scenario("rate-limit", "limited", ("slot",)),
    Scenario("rate-limit-child", "starts", ("limited",)),
    # While its message waits
    Scenario("expires", "echo", row={"expire_seconds": 900}, needs=WORKER, facts=expiry),
    Scenario("expired", "echo", row={**HELD, "expire_seconds": 12}, meanwhile=let_expire, needs=SLOW),
    Scenario("revoke", "echo", row=HELD, meanwhile=revoke, needs=WORKER),
    Scenario("copy", "echo", row=HELD, meanwhile=copy_on_our_side, needs=WORKER),
    Scenario("copy-lock", "locked", ("c",), HELD, copy_on_our_side, needs=WORKER),
    Scenario("copy-retry", "retries", (1,), HELD, copy_on_our_side, needs=WORKER),
    Scenario("stale-rate-limit", "hourly_limit", row=HELD, meanwhile=precede_on_our_side, needs=WORKER),
    Scenario("duplicate", "echo", (), HELD, send_twice, ran_twice_on_stock, WORKER, runs),
    Scenario("disabled", "echo", (), HELD, disable, only_stock_runs, WORKER, runs),
    Scenario("lost", "echo", (), HELD, lose, only_ours_runs, SLOW, runs),
    Scenario("pile-up", "echo", row=often, is_over=has_had_ten_slots, needs=WORKER, facts=waiting),
    # While it runs
    Scenario("soft-limit", "passes_soft_limit", needs=KILLS),
    Scenario("hard-limit", "passes_hard_limit", needs=KILLS),
    Scenario("terminate", "sleeps", meanwhile=terminate, needs=KILLS),
    Scenario("killed", "dies", needs=KILLS),
    Scenario("killed-acks-late", "dies_once", is_over=ours_runs_again, needs=KILLS, facts=runs),
]
