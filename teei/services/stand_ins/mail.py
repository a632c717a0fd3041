from collections.abc import Sequence

from django.conf import settings
from django.core.mail import EmailMessage
from django.core.mail.backends.base import BaseEmailBackend

from teei.jobs.outbox import fetch


class EmailBackend(BaseEmailBackend):
    """Hands mail to the stand-ins. Like a real mail server, they can be down."""

    def send_messages(self, email_messages: Sequence[EmailMessage]) -> int:
        for message in email_messages:
            content = message.message().as_bytes()
            reply = fetch("POST", f"{settings.STAND_INS_URL}/mail/", content=content, timeout=settings.EMAIL_TIMEOUT)
            if not reply.ok:
                raise ConnectionError(f"The stand-in for the mail server refused the message: {reply}.")
        return len(email_messages)
