"""The same three pieces of work as in naive.py, as jobs."""

from teei.jobs import Run, job
from teei.verify import ledger


@job
def tick(run: Run) -> None:
    ledger.meet_the_other_tick("guarded")
    run.once("today", ledger.write, "guarded tick effect")
    ledger.write("guarded tick finished")


@job
def throw(run: Run) -> None:
    def work() -> None:
        if run.attempt == 1:
            raise ConnectionError("thrown on purpose, just after the claim")
        ledger.write("guarded throw effect")

    run.once("today", work)
    ledger.write("guarded throw finished")


@job
def batch(run: Run) -> None:
    for item in range(ledger.ITEMS):
        ledger.fetch(item)
        run.once(f"item {item}", ledger.write, "guarded batch effect")
    ledger.write("guarded batch finished")
