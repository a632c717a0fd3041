"""`jobs run` follows a flow, and `jobs stop` ends one."""

from io import StringIO

import pytest
from django.core.management import CommandError, call_command

from tests.club.models import Member
from tests.flows import tasks
from tests.flows.helpers import children, outcomes
from tests.jobs.sweeps.test_progress_bar import Terminal
from tests.support import driver


def jobs(*args, stderr=None):
    call_command("jobs", *map(str, args), stdout=(out := StringIO()), stderr=stderr or StringIO())
    return out.getvalue()


@pytest.mark.parametrize(
    ("task", "args", "bar", "result"),
    [(tasks.pipeline, "[]", "3/3 children", "12"), (tasks.visit_all, "[4]", "10/10 rows", "[4, 4, 2]")],
)
def test_run_follows_a_flow_with_one_bar(worker, task, args, bar, result):
    Member.objects.bulk_create(Member() for _ in range(10))
    assert jobs("run", task.name, "--args", args, stderr=(terminal := Terminal())).endswith(f"succeeded.\n{result}\n")
    assert bar in terminal.getvalue()
    assert "club.Member" not in terminal.getvalue()
    jobs("run", task.name, "--args", args, stderr=(pipe := StringIO()))
    assert not pipe.getvalue()


def test_the_bar_says_until_when_it_sleeps(worker, define):
    @define
    def script(run):
        run.sleep("nap", 3600)

    class Impatient(Terminal):
        def write(self, text):
            if "nap, until 20" in text:
                driver.sql("UPDATE teei_jobs_flowstep SET ended_at = now(); UPDATE teei_jobs_ticket SET due_at = now()")
            return super().write(text)

    assert "succeeded" in jobs("run", script.name, stderr=Impatient())


def test_stop_says_whether_the_run_has_ended(worker):
    handle = tasks.pipeline.enqueue()
    worker.run_next()
    child = driver.start(children(handle)[0], tasks.double)
    assert "is stopping" in jobs("stop", f" {str(handle.id).upper()} ")
    assert "waits for its children" in jobs("list", tasks.pipeline.name)
    child.succeed()
    assert "has stopped" in jobs("stop", handle.id)
    assert (handle.outcome, outcomes(handle)) == ("cancelled", ["cancelled"] * 3)
    with pytest.raises(CommandError, match="already ended: cancelled"):
        jobs("stop", handle.id)
    with pytest.raises(CommandError, match="not a run's id"):
        jobs("stop", "pipeline")
