"""How reports use the connection: at one instant, and whatever times the rows hold."""

from collections.abc import Iterator
from contextlib import contextmanager

from teei.jobs import db
from teei.jobs.schedule.clamping import clamped_times

#: The planner takes a probe for each row to be costly, and would spend longer compiling a statement than running it.
#: With the default memory, a join of 100,000 periodic tasks would spill to disk.
BEGIN = """
SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY; SET LOCAL jit = off; SET LOCAL statement_timeout = '15s';
SET LOCAL work_mem = '32MB'
"""


@contextmanager
def one_instant() -> Iterator[None]:
    """Else a run that ended between two queries would be in neither. A caller's transaction is used as it is."""
    with clamped_times():
        if db.connection().in_atomic_block:
            yield
            return
        with db.atomic():
            db.rows(BEGIN)
            yield
