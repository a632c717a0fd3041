"""Jobs and schedules that the tests of rows and the tests of messages share."""

from datetime import timedelta

from celery.schedules import crontab
from django_celery_beat.models import IntervalSchedule, PeriodicTask

from teei.jobs import GiveUp, NotDispatched, RetryLater, job
from tests.club import tasks
from tests.club.models import Note
from tests.support import driver
from tests.support.engine import SimulatedBeat, at, ledger


@job(attempts=4, backoff=100)
def raises(run, kind="plain"):
    raise {
        "plain": ValueError("no\0good"),
        "final": GiveUp("never"),
        "later": RetryLater("busy", after=timedelta(hours=1)),
        "undispatched": NotDispatched("no outcome in the reply"),
    }[kind]


@job
def degrades(run):
    run.degrade("two rows were bad")
    return {"rows": 2}


@job(lane="pair", backoff=1000)
def seated(run, text):
    if text == "bad":
        raise RuntimeError
    Note.write(text)


@job(group="reminders")
def reminder(run):
    Note.write("reminded")


@job(deployment="academy", group="rooms")
def theirs(run):
    Note.write("there")


@job(name="club.greet", previous_names=["club.hello"])
def greet(run, key):
    return run.once(key, Note.write, key)


def t(time, day=2):
    return at(f"2026-03-{day:02} {time}")


def row(saved="09:00", task=tasks.every_slot, **fields):
    if not fields.keys() & {"crontab", "solar", "clocked"}:
        fields["interval"] = IntervalSchedule.objects.create(every=1, period="hours")
    made = PeriodicTask.objects.create(name="row", task=task.name, **fields)
    PeriodicTask.objects.update(date_changed=t(saved))
    return made


def enqueue_as_old_code(key):
    return driver.enqueue_by_name("club.hello", '[["x"],{}]', key)


START = at("2026-03-02 10:00")


def minute(n):
    return START + timedelta(minutes=n)


def fire(task, minutes=1, after_each=None, **more):
    beat = SimulatedBeat({"p": {"task": getattr(task, "name", task), "schedule": crontab(), **more}})
    return beat.run_through("2026-03-02 10:00", f"2026-03-02 10:{minutes:02}", after_each=after_each)


def outcomes():
    return [outcome for _, outcome, _ in ledger()]
