from tenant_schemas_celery.task import TenantTask

from teei.jobs import job
from tests.club.models import Note


class Noting(TenantTask):
    def on_success(self, result, task_id, args, kwargs):
        Note.write(f"{args[0]} handler")


def write(run, tenant):
    Note.write(f"{tenant} attempt")
    with run.atomic():
        Note.write(f"{tenant} effect")


@job(lane="pair")
def seated(run, tenant):
    write(run, tenant)


@job(backoff=0.1)
def retried(run, tenant):
    if run.attempt == 1:
        Note.write(f"{tenant} attempt")
        raise RuntimeError
    write(run, tenant)


@job(base=Noting)
def delayed(run, tenant):
    write(run, tenant)
