from teei.jobs import db
from teei.jobs.models import Attempt, Run, Ticket


def skip_wait():
    """Bring the one waiting run's retry forward to now. Returns the seconds that it would have waited."""
    ticket = Ticket.objects.get()
    wait = ticket.due_at - Attempt.objects.filter(run=ticket.run_id).last().ended_at
    Ticket.objects.update(due_at=db.now())
    return wait.total_seconds()


def endings(handle):
    return list(Attempt.objects.filter(run=handle.id).values_list("outcome", flat=True))


def last_reason(handle):
    return Attempt.objects.filter(run=handle.id).last().reason


def everything_said(caplog):
    """What a page or a log could show of how the runs went."""
    return f"{list(Attempt.objects.values())} {list(Run.objects.values('reason', 'result_json'))} {caplog.text}"
