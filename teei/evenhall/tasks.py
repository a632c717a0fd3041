from django.conf import settings

from teei.evenhall.models import Sync
from teei.jobs import Run, job
from teei.jobs.outbox import delegate


@job(time_limit=300, attempts=8, backoff=30)
def sync(run: Run) -> dict[str, int] | None:
    """Ask Evenhall how our open referrals stand. The outcome that it reports is this run's."""
    if not settings.EVENHALL_URL:
        run.degrade("EVENHALL_URL is not set, so nothing was synced.")
        return None
    with run.atomic():
        today = Sync.begin(run.slot)
    token = "EVENHALL_TOKEN" if settings.EVENHALL_TOKEN else None
    statuses = today.statuses_in(delegate(run, "EVENHALL_URL", {"referrals": today.asked}, token_setting=token))
    run.once(f"finish:{today.pk}", today.finish, statuses)
    if unanswered := len(today.asked) - len(statuses):
        run.degrade(f"Evenhall gave no usable status for {unanswered} of {len(today.asked)} referrals.")
    return {"asked": len(today.asked), "changed": today.changes.count()}
