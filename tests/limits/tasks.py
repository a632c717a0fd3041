from teei.jobs import RetryLater, job
from tests.club.models import Latch, Note


@job(lane="crm")
def push(run, text):
    if text.startswith("flaky") and run.attempt == 1:
        raise RetryLater("Busy.", after=3600)
    run.once(run.id, Note.write, text)


@job(lane="crm")
def pull(run, text):
    run.once(run.id, Note.write, text)


@job
def index(run, text):
    if text == "held":
        Note.write("began")
        Latch.wait("held")
    run.once(run.id, Note.write, text)


@job
def fan(run, customers):
    run.wait([run.start(push.using(partition=each, priority=3), each) for each in customers])
