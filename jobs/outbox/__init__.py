"""Work outside the database, stored in the caller's transaction and carried out after it commits."""

from teei.jobs.outbox.calls import call_job, delegate
from teei.jobs.outbox.http import Reply, fetch
from teei.jobs.outbox.mail import send_mail
from teei.jobs.outbox.signatures import send_task
from teei.jobs.outbox.webhooks import send_webhook

__all__ = ["Reply", "call_job", "delegate", "fetch", "send_mail", "send_task", "send_webhook"]
