"""Work outside the database, stored in the caller's transaction and carried out after it commits."""

from jobs.outbox.calls import call_job, delegate
from jobs.outbox.http import Reply, fetch
from jobs.outbox.mail import send_mail
from jobs.outbox.signatures import send_task
from jobs.outbox.webhooks import send_webhook

__all__ = ["Reply", "call_job", "delegate", "fetch", "send_mail", "send_task", "send_webhook"]
