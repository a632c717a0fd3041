from datetime import timedelta

from django.db.models import F

from teei.jobs.models import Child, FlowStep, Run, Ticket


def children(handle):
    """Their runs' ids, in the order started."""
    return list(Child.objects.filter(parent=handle.id).order_by("number").values_list("run", flat=True))


def outcomes(handle):
    return [Run.objects.get(pk=child).outcome for child in children(handle)]


def reason(handle):
    return Run.objects.get(pk=handle.id).reason


def let_pass(seconds):
    FlowStep.objects.update(ended_at=F("ended_at") - timedelta(seconds=seconds))
    Ticket.objects.update(due_at=F("due_at") - timedelta(seconds=seconds))
