from typing import Any

from django.conf import settings
from django.core.mail import EmailMessage
from django.template.loader import render_to_string


def compose(template: str, *, to: list[str], **context: Any) -> EmailMessage:
    """Fills in templates/emails/<template>.txt, whose first paragraph is the subject."""
    text = render_to_string(f"emails/{template}.txt", {"site_url": settings.SITE_URL, **context}, using="text")
    subject, _, body = text.strip().partition("\n\n")
    return EmailMessage(" ".join(subject.split()), f"{body}\n", to=to)
