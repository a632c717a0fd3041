"""Plain Celery tasks, with the precautions that careful people usually take."""

from celery import Task

from teei.verify import ledger
from teei.verify.celery import app


@app.task(acks_late=True)
def tick() -> None:
    already_done = ledger.count("naive tick effect")
    ledger.meet_the_other_tick("naive")
    if not already_done:
        ledger.write("naive tick effect")
    ledger.write("naive tick finished")


@app.task(bind=True, acks_late=True, autoretry_for=[ConnectionError], default_retry_delay=1)
def throw(task: Task) -> None:
    if not ledger.count("naive throw key"):
        ledger.write("naive throw key")  # Committed first, so that no duplicate gets past it.
        if task.request.retries == 0:
            raise ConnectionError("thrown on purpose, just after the claim")
        ledger.write("naive throw effect")
    ledger.write("naive throw finished")


@app.task(acks_late=True, reject_on_worker_lost=True)
def batch() -> None:
    for item in range(ledger.count("naive batch effect"), ledger.ITEMS):
        ledger.fetch(item)
        ledger.write("naive batch effect")
