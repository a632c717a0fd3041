"""Where alerts go. `send` returns only once the other end has accepted the message, and names no secret if not."""

import html
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, field
from hashlib import sha256
from typing import Any

from django.conf import settings
from django.core import mail

from teei.health import conf
from teei.health.causes import Severity
from teei.health.watchdog.messages import Message
from teei.jobs.compat import sentry
from teei.jobs.outbox import fetch
from teei.jobs.outbox.http import parse_url

TIMEOUT = 10
NONE = "Alerts have nowhere to go. Set HEALTH_ALERT_EMAILS or HEALTH_ALERT_WEBHOOKS, or start Sentry's SDK."


@dataclass(frozen=True)
class Channel(ABC):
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
        letter = mail.EmailMessage(message.title, message.body, settings.SERVER_EMAIL, [self.address], headers=headers)
        if not mail.get_connection(timeout=TIMEOUT).send_messages([letter]):
            raise OSError("The email backend sent nothing.")


class Webhook(Channel):
    def send(self, message: Message) -> None:
        # Slack reads <...> as a mention or a link. It shows `text`, and ignores the other fields.
        text = "<!channel> " * message.is_urgent + html.escape(f"{message.title}\n{message.body}", quote=False)
        _post(self.address, json={"text": text, **asdict(message)})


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
    return [*map(Email, conf.emails()), *map(Webhook, conf.webhooks()), *([Sentry(dsn)] if dsn else [])]


def digest(address: str) -> str:
    return sha256(address.encode()).hexdigest()[:16]


def host_of(url: str) -> str:
    """The only part of a URL that may be shown."""
    try:
        return parse_url(url).netloc.decode()
    except ValueError:
        return "an invalid URL"


def _post(url: str, **request: Any) -> None:
    if not (reply := fetch("POST", url, timeout=TIMEOUT, max_bytes=0, **request)).ok:
        raise OSError(str(reply))
