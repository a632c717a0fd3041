"""Where alerts go. `send` returns only once the other end has accepted the message, and names no secret if not."""

import html
import re
import smtplib
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from hashlib import sha256
from typing import Any, ClassVar

from django.conf import settings
from django.core import mail
from django.core.mail.utils import DNS_NAME

from teei.health import conf
from teei.health.causes import Severity
from teei.health.watchdog.messages import Message
from teei.health.wording import one_line
from teei.jobs.compat import sentry
from teei.jobs.outbox import Reply, fetch
from teei.jobs.outbox.endpoints import retry_after
from teei.jobs.outbox.http import parse_url
from teei.jobs.text import storable, summary

TIMEOUT = 10
NONE = "Alerts have nowhere to go. Set HEALTH_ALERT_EMAILS or HEALTH_ALERT_WEBHOOKS, or start Sentry's SDK."

#: Slack splits a longer text into several messages.
LONGEST_TEXT = 4000
SLACK_PATH = re.compile(r"/services/T\w+/B\w+/")
#: The answers to which Slack says not to send the same request again.
SLACK_FINAL = {"invalid_payload", "user_not_found", "channel_not_found", "action_prohibited"}


class NotTaken(OSError):
    """The other end answered, and did not take the message."""

    def __init__(self, answer: str, *, wait: float = 0, final: bool = False) -> None:
        super().__init__(answer)
        #: The seconds for which it asked to be sent nothing, and whether this message may never be sent again.
        self.wait, self.final = wait, final


@dataclass(frozen=True)
class Channel(ABC):
    #: The seconds that it wants between two messages.
    gap: ClassVar[float] = 0

    address: str = field(repr=False)

    @property
    def id(self) -> str:
        return digest(self.address)

    @property
    def label(self) -> str:
        return f"{type(self).__name__} at {host_of(self.address)}"

    @abstractmethod
    def send(self, message: Message) -> None: ...


class Email(Channel):
    @property
    def label(self) -> str:
        return f"Email to {self.address}"

    def send(self, message: Message) -> None:
        headers = {"Auto-Submitted": "auto-generated", **({"Importance": "high"} if message.is_urgent else {})}
        headers["Message-ID"] = f"<{message.id}.{self.id}@{DNS_NAME}>"  # So that a mailbox can drop a repeat.
        letter = mail.EmailMessage(message.title, message.body, settings.SERVER_EMAIL, [self.address], headers=headers)
        backend = mail.get_connection(timeout=TIMEOUT)
        try:
            backend.open()
            if not backend.send_messages([letter]):
                raise OSError("The email backend sent nothing.")
        except smtplib.SMTPRecipientsRefused as error:
            raise _refused_by_mail_server(*next(iter(error.recipients.values()))) from None
        except smtplib.SMTPResponseException as error:
            raise _refused_by_mail_server(error.smtp_code, error.smtp_error) from None
        finally:
            with suppress(OSError):  # A bad goodbye must not send an accepted message again.
                backend.close()


class Webhook(Channel):
    def send(self, message: Message) -> None:
        _post(self.address, json=_payload(message))


class Slack(Webhook):
    """It takes one message a second, and says in one word why it refuses one."""

    gap = 1

    def send(self, message: Message) -> None:
        reply = fetch("POST", self.address, timeout=TIMEOUT, max_bytes=100, json=_payload(message))
        word = reply.body.decode(errors="replace").strip()
        _require_taken(reply, word if re.fullmatch("[a-z_]+", word) and word not in self.address else "")


class Sentry(Channel):
    """Posts the event itself, because the SDK's queue never says whether one arrived."""

    def send(self, message: Message) -> None:
        level = "fatal" if message.is_urgent else "error" if message.severity == Severity.CRITICAL else "warning"
        event = {
            "event_id": message.id,
            "level": "info" if message.severity == Severity.OK else level,
            "logger": "teei.health",
            "message": f"{message.title}\n{message.body}",
            # A recovery must not reopen the issue that somebody has just resolved.
            "fingerprint": ["teei", message.deployment, message.key, str(message.severity == Severity.OK)],
            "tags": {"deployment": message.deployment, "alert": message.kind, "cause": message.cause or "none"},
        }
        post = sentry.as_post(self.address, event)
        _post(post.url, content=post.content, headers=post.headers)


def configured() -> list[Channel]:
    dsn = sentry.dsn()
    return [*map(Email, conf.emails()), *map(_webhook, conf.webhooks()), *([Sentry(dsn)] if dsn else [])]


def digest(address: str) -> str:
    return sha256(address.encode()).hexdigest()[:16]


def host_of(url: str) -> str:
    """The only part of a URL that may be shown."""
    try:
        return parse_url(url).netloc.decode()
    except ValueError:
        return "an invalid URL"


def explain(error: Exception) -> str:
    """Why a message was not sent."""
    return storable(str(error), 500) if isinstance(error, NotTaken) else summary(error)


def _webhook(url: str) -> Webhook:
    return Slack(url) if SLACK_PATH.search(url) else Webhook(url)


def _payload(message: Message) -> dict[str, Any]:
    """Slack shows `text`, and ignores the other fields. It reads <...> as a mention or a link."""
    text = "<!channel> " * message.is_urgent + html.escape(f"{message.title}\n{message.body}", quote=False)
    if len(text) > LONGEST_TEXT:  # The end says what to do. Neither cut may fall inside an escape.
        start, end = text[: LONGEST_TEXT - 501], text[-500:]
        text = f"{re.sub('&[a-z]*$', '', start)}…{re.sub('^[a-z]*;', '', end)}"
    return {"text": text, **asdict(message)}


def _post(url: str, **request: Any) -> None:
    _require_taken(fetch("POST", url, timeout=TIMEOUT, max_bytes=0, **request))


def _require_taken(reply: Reply, word: str = "") -> None:
    if not reply.ok:
        raise NotTaken(str(reply) + f": {word}" * bool(word), wait=retry_after(reply), final=word in SLACK_FINAL)


def _refused_by_mail_server(code: int, text: bytes | str) -> NotTaken:
    words = text.decode(errors="replace") if isinstance(text, bytes) else text
    return NotTaken(f"The mail server answered {code} {one_line(words)}")
