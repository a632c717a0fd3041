"""Email, through the backend that Django is set to use."""

import smtplib
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from django.conf import settings
from django.core.mail import EmailMessage, get_connection

from teei.jobs.api.decorator import job
from teei.jobs.api.handle import Handle
from teei.jobs.api.run import Run
from teei.jobs.errors import GiveUp, NotDispatched, RetryLater
from teei.jobs.outbox.messages import freeze, thaw
from teei.jobs.outbox.policy import FOR_A_DAY, require_key

Refusals = dict[str, tuple[int, bytes]]


def send_mail(message: EmailMessage, *, key: Any) -> Handle:
    """Send the message, as it is now, after the transaction commits. Every attempt has the same Message-ID."""
    return mail.using(key=require_key(key)).enqueue(message=freeze(message))


@job(name="jobs.outbox.mail", time_limit=120, max_bytes=32 * 1024 * 1024, **FOR_A_DAY)
def mail(run: Run, message: dict[str, Any], only: list[str] | None = None) -> None:
    email = thaw(message)
    email.only = only
    try:
        refused = deliver(email, timeout=min(settings.EMAIL_TIMEOUT or 60, run.remaining))
    except smtplib.SMTPRecipientsRefused as error:
        raise failure(error.recipients.values(), is_final_for_recipient) from None
    except (smtplib.SMTPSenderRefused, smtplib.SMTPDataError) as error:
        raise failure([(error.smtp_code, error.smtp_error)], is_final) from None
    except OSError as error:  # Also a refused login: the mail goes out once the settings are mended.
        raise NotDispatched(f"The mail server did not take the message: {error}") from None

    # Others have the message by now, so those who were put off get a run of their own, not a retry of this one.
    if put_off := [address for address, (code, _) in refused.items() if not is_final_for_recipient(code)]:
        mail.using(key=run.idempotency_key("put off")).enqueue(message=message, only=put_off)
    if final := [f"{address} ({quote(*answer)})" for address, answer in refused.items() if address not in put_off]:
        run.degrade(f"The message was sent, but the mail server refused {', '.join(final)}.")


def deliver(email: EmailMessage, timeout: float) -> Refusals:
    backend = get_connection(timeout=timeout)
    try:
        backend.open()
        refused = note_refusals(getattr(backend, "connection", None))
        if not backend.send_messages([email]):
            raise NotDispatched("EMAIL_BACKEND sent nothing, and gave no reason.")
        return refused
    finally:
        with suppress(OSError):  # A bad goodbye must not send an accepted message again.
            backend.close()


def note_refusals(smtp: object) -> Refusals:
    """When only some recipients are refused smtplib returns them, and Django's backend drops that answer."""
    refused: Refusals = {}
    if isinstance(smtp, smtplib.SMTP):
        sendmail = smtp.sendmail
        vars(smtp)["sendmail"] = lambda *args, **kwargs: refused.update(sendmail(*args, **kwargs))
    return refused


def failure(answers: Collection[tuple[int, Any]], is_for_good: Callable[[int], bool]) -> Exception:
    said = "; ".join(sorted({quote(*answer) for answer in answers}))
    if all(is_for_good(code) for code, _ in answers):
        return GiveUp(f"The mail server refused the message for good: {said}")
    return RetryLater(f"The mail server put the message off: {said}")


def is_final(code: int) -> bool:
    return 500 <= code < 600 and code != 530  # 530 asks for a login, which says nothing against this message.


def is_final_for_recipient(code: int) -> bool:
    """Some servers say 552 for "too many recipients", so RFC 5321 (4.5.3.1.10) has a client read it as 452."""
    return is_final(code) and code != 552


def quote(code: int, text: bytes) -> str:
    return f"{code} {' '.join(text.decode(errors='replace').split())[:200]}"
