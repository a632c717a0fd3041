"""Many runs, and a job that never ends, for the tests of commands and pages."""

from io import StringIO

from django.core.management import call_command

from teei.jobs import job
from teei.jobs.models import Run
from tests.support import driver

END = """
SELECT teei_jobs_finish_v1(run_id, fence, %(outcome)s, %(reason)s)
FROM (SELECT run_id, fence FROM teei_jobs_ticket WHERE job = %(job)s ORDER BY due_at) waiting
"""


@job
def endless(run):
    endless.enqueue()


def jobs(*arguments):
    out = StringIO()
    call_command("jobs", *map(str, arguments), stdout=out, stderr=out)
    return out.getvalue()


def end(task, outcome="failed", reason="OSError: Connection refused"):
    """End every live run of a job."""
    driver.sql(END, job=task.name, outcome=outcome, reason=reason)


def ended(task, count, *how):
    driver.store(task, count)
    end(task, *how)


def live_runs():
    return Run.objects.filter(outcome=None).count()
