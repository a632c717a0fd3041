"""The real engine, driven one step at a time. Tests say what happens; only tests/support knows which code does it."""

import json
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from unittest import mock
from uuid import uuid4

from celery import current_app
from django.db import connection

from teei.jobs import db, retention
from teei.jobs.api import here
from teei.jobs.compat.redis_unacked import Receipts
from teei.jobs.delivery import admission, first_sends, losses, relaning, sending
from teei.jobs.delivery.broker import BrokerDown as BrokerDown
from teei.jobs.delivery.broker import broker
from teei.jobs.delivery.dispatcher import Dispatcher
from teei.jobs.delivery.messages import is_replaceable
from teei.jobs.effects import fence, keys
from teei.jobs.ledger import claim as claiming
from teei.jobs.ledger import reap as reaping
from teei.jobs.ledger.finish import AttemptResult, end_attempt
from teei.jobs.ledger.open import Draft, open_runs
from teei.jobs.models import Attempt, AttemptOutcome, Node, Origin, Ticket
from teei.jobs.owner import election
from teei.jobs.owner.lease import Deposed as Deposed
from teei.jobs.owner.lease import OwnerLease
from teei.jobs.policies import registry
from teei.jobs.policies.policy import Policy
from teei.jobs.worker.attempt import Claimant
from teei.jobs.worker.attempting import make_attempt
from teei.jobs.worker.celery import hooks
from teei.jobs.worker.celery.intake import Intake

LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)


# The database


def now():
    return db.now()


def sql(statement, **params):
    """Its rows, as dictionaries."""
    return db.rows(statement, **params)


def disconnect():
    """This thread's next query opens a new connection."""
    db.disconnect()


def forget_everything():
    """Empty the ledger, the schedule and the club, for a test that starts afresh many times."""
    ours = ("teei_jobs_", "django_celery_beat_", "club_")
    tables = [table for table in connection.introspection.django_table_names(True) if table.startswith(ours)]
    sql("".join(f"DELETE FROM {table};" for table in tables))


# Runs


def policy(task):
    return registry.policy(task.name)


def store(task, count, origin=Origin.ENQUEUE):
    """Add waiting runs, with no arguments, and send nothing."""
    open_runs([Draft(policy(task), origin) for _ in range(count)])


def multiply(task, total):
    """Copy a task's newest waiting run, each time a microsecond later, until it has that many."""
    generated = "SELECT attname FROM pg_attribute WHERE attrelid = 'teei_jobs_ticket'::regclass AND attnum > 0"
    columns = sql(f"{generated} AND attgenerated = '' AND attname NOT IN ('run_id', 'due_at')")
    same = ", ".join(f'"{column["attname"]}"' for column in columns)
    sql(
        f"""
        WITH newest AS (
            SELECT * FROM teei_jobs_ticket WHERE job = %(job)s ORDER BY due_at DESC LIMIT 1
        ), copies AS (
            INSERT INTO teei_jobs_ticket (run_id, due_at, {same})
            SELECT gen_random_uuid(), due_at + n * interval '1 us', {same} FROM newest, generate_series(1, %(more)s) n
            RETURNING run_id, due_at
        )
        INSERT INTO teei_jobs_run (id, job, cursor_id, origin, slot, zone, arguments, created_at)
        SELECT copies.run_id, job, cursor_id, origin, due_at, zone, arguments, created_at
        FROM copies, teei_jobs_run WHERE id = (SELECT run_id FROM newest)
        """,
        job=task.name,
        more=total - Ticket.objects.filter(job=task.name).count(),
    )


def enqueue_by_name(name, arguments, key):
    """As a release does that knows the job only by that name. Returns the id of the run that has the key."""
    digest = keys.enqueued(key)
    open_runs([Draft(Policy(name), Origin.ENQUEUE, arguments, digest=digest, key=keys.text(key))])
    return keys.known(name, [digest])[digest]


def states():
    """Each live run's state and obstacle, by its id."""
    rows = sql("SELECT t.run_id, s.* FROM teei_jobs_ticket t, teei_jobs_state_v1(t, statement_timestamp()) s")
    return {row["run_id"]: (row["state"], row["obstacle"]) for row in rows}


def state(run_id):
    """Delayed, blocked, ready, sent or running; None once it has ended."""
    return states().get(run_id, [None])[0]


def attempts(run_id):
    """The number and the outcome of each attempt that has ended."""
    return [(attempt.number, attempt.outcome) for attempt in Attempt.objects.filter(run_id=run_id)]


def run_here(task, run_id):
    """Run a stored run in the caller."""
    return here.run(task, run_id)


# Messages


def send_ready():
    """What the owner does, until it would send no more. Returns how many messages that was."""
    total = 0
    admission.fleet.forget()
    admission.Parked().wake()
    while sent := sending.send_ready():
        total += sent
    return total


def send_one():
    """For each job or lane."""
    sending.send_ready(1)


def follow_the_settings():
    """As the owner does each second."""
    heads = admission.Heads()
    heads.look()
    relaning.follow_the_code(heads.starts("streams"))


def admit():
    """Choose the next runs and mark them as sent, but publish nothing. Returns their messages."""
    return admission.admit(sending.BATCH)


def pass_hooks(messages):
    """Run the project's hooks for messages from `admit`, and store what they add."""
    first_sends.store(first_sends.Hooks().make(messages))


def windows(pace):
    """How many messages each job may have in a queue from which workers took `pace` in the last second."""
    return admission.windows(pace)


def try_unsendable_again():
    """As the owner does, once their backoff is over."""
    losses.try_unsendable_again(now() + timedelta(minutes=1))
    return send_ready()


@contextmanager
def dispatching():
    """The owner's sending thread runs beside the test."""
    dispatcher = Dispatcher()
    dispatcher.start()
    try:
        yield
    finally:
        dispatcher.stop()
        dispatcher.join()


def watch_for_losses():
    """An owner's memory of what it suspects, which has had a first look at the broker."""
    watching = losses.Losses()
    watching.look(now() - timedelta(seconds=2))
    return watching


def look_for_losses(at):
    """A single look, which sends nothing."""
    losses.Losses().look(at)


def replace_lost_messages(*, backstop=False, watching=None):
    """The owner's two looks for lost messages, with or without its rare resend. Returns how many runs lost theirs."""
    watching = watching or losses.Losses()
    never = now() + timedelta(days=1)
    watching._backstop_at = never
    lost = watching.look(now())
    watching._backstop_at = LONG_AGO if backstop else never
    with mock.patch.object(losses, "REPORT_TAKES", timedelta(0)):
        Node.objects.filter(name="simulated").update(last_seen=now())
        lost += watching.look(now())
    send_ready()
    return lost


def connect_to_broker():
    broker.require()


def disconnect_from_broker():
    broker.close()
    admission.fleet.forget()


def keep_receipts_as_a_worker_does(channel):
    """Returns the channel's list of fetched messages as it now behaves, and as Kombu alone would have it behave."""
    Receipts.take_over(channel.qos, is_replaceable)
    return channel.qos, super(Receipts, channel.qos)


# Attempts


class UnderWay:
    """An attempt whose worker does only what it is told. Each ending returns whether the ledger accepted it."""

    def __init__(self, claim, policy):
        self._claim, self._policy = claim, policy
        self.run_id, self.number = claim.run_id, claim.attempt

    def transaction(self, *effect_keys):
        """A fenced transaction, which raises `Fenced` or yields those of the keys that are new."""
        return fence.transaction(self._claim, [keys.effect(key) for key in effect_keys])

    def renew(self):
        return claiming.renew(self._claim)

    def let_lease_lapse(self):
        Ticket.objects.filter(pk=self.run_id, fence=self._claim.fence).update(lease_until=LONG_AGO)

    def succeed(self):
        return self._end(AttemptOutcome.SUCCEEDED)

    def fail(self):
        return self._end(AttemptOutcome.FAILED)

    def give_up(self, reason=""):
        return self._end(AttemptOutcome.FAILED, final=True, reason=reason)

    def degrade(self):
        return self._end(AttemptOutcome.DEGRADED, reason="no milk")

    def time_out(self):
        return self._end(AttemptOutcome.TIMED_OUT)

    def be_lost(self):
        return self._end(AttemptOutcome.LOST)

    def _end(self, how, **more):
        return end_attempt(self._claim, AttemptResult(how, **more), self._policy)


def start(run_id, task, **options):
    """Claim a run as a worker would, and go no further. None if it is refused. `options` replace the task's own."""
    terms = replace(policy(task), **options)
    claim = claiming.claim_for_message(run_id, terms, worker="elsewhere", task_id=str(uuid4()))
    return claim and UnderWay(claim, terms)


def attempt(run_id, task):
    """A whole attempt, as a worker makes it, but with no message. False if the claim is refused."""

    def perform(its):
        args, kwargs = json.loads(its.claim.arguments)
        with suppress(Exception):  # It is stored.
            task.run(*args, **kwargs)

    return bool(make_attempt(run_id, policy(task), Claimant("elsewhere", str(uuid4())), perform))


def lose(run_id, reason=""):
    """Take a run from whichever attempt has it, as the owner does when a lease runs out."""
    assert end_attempt(claiming.Claim.of(Ticket.objects.get(pk=run_id)), AttemptResult(AttemptOutcome.LOST, reason))


def reap(at=None, reachable_since=LONG_AGO):
    """End the attempts whose lease has run out by that time, as after a challenge that none of them answered."""
    at = at or now()
    reaping.reap(reaping.expired(at, reachable_since), at)


@contextmanager
def worker_process():
    """Messages are handled as by a child of a prefork worker. Yields a function that returns its kept connection."""
    intake = Intake()
    intake.dedicated = True
    connection.close()
    with mock.patch.object(hooks, "intake", intake):
        try:
            yield lambda: intake._session._raw
        finally:
            intake._session.close()
            disconnect()


# The owner


def owner_lease(name):
    """A beat's hold on the schedule: `take()`, `renew()`, and a `transaction()` that may raise `Deposed`."""
    return OwnerLease(uuid4(), name)


def candidate():
    """A beat that may stand for owner: `tick()` and `withdraw()`."""
    return election.Candidate(current_app._get_current_object(), "simulated", retention.enqueue_if_due)
