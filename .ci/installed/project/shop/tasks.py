from django.contrib.auth.models import Group

from jobs import job


@job
def restock(run):
    run.once("shelf", Group.objects.create, name=f"restocked at {run.slot}")
