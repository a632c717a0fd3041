"""An EmailMessage as JSON and back. It keeps its fields, since backends that call an API read those and not MIME."""

import base64
import email
import email.policy
import json
from email.message import Message
from email.mime.base import MIMEBase
from email.utils import formatdate, make_msgid, parseaddr
from typing import Any

import django
from django.conf import settings
from django.core.mail import EmailMessage, EmailMultiAlternatives
from django.utils.encoding import punycode

TEXTS = ("subject", "body", "from_email")
LISTS = ("to", "cc", "bcc", "reply_to")
STYLES = ("content_subtype", "mixed_subtype", "alternative_subtype", "encoding")
KNOWN = {*TEXTS, *LISTS, "extra_headers", "alternatives", "attachments", "connection"}


class StoredMessage(EmailMultiAlternatives):
    only: list[str] | None = None

    def recipients(self) -> list[str]:
        return self.only or super().recipients()


def freeze(message: EmailMessage) -> dict[str, Any]:
    refuse_unsendable(message)
    frozen = {
        **{name: str(getattr(message, name)) for name in TEXTS},
        **{name: [str(address) for address in getattr(message, name) if address] for name in LISTS},
        "headers": headers(message),
        "alternatives": [[pack(content), mimetype] for content, mimetype in getattr(message, "alternatives", [])],
        "attachments": [pack_attachment(attachment) for attachment in message.attachments],
        "attributes": attributes(message),
    }
    thaw(frozen).message()  # A bad header raises now, at the caller, and not for a day on a worker.
    return frozen


def thaw(frozen: dict[str, Any]) -> StoredMessage:
    message = StoredMessage(**{name: frozen[name] for name in (*TEXTS, *LISTS, "headers")})
    for content, mimetype in frozen["alternatives"]:
        message.attach_alternative(unpack(content), mimetype)
    for attachment in frozen["attachments"]:
        if "part" in attachment:
            message.attach(mime_part(unpack(attachment["part"])))
        else:
            message.attach(attachment["name"], unpack(attachment["content"]), attachment["type"])
    vars(message).update(frozen["attributes"])
    return message


def refuse_unsendable(message: EmailMessage) -> None:
    if not isinstance(message, EmailMessage):
        raise TypeError(f"send_mail takes an EmailMessage, not a {type(message).__name__}.")
    if not message.recipients():
        raise ValueError("The message has no recipient. Set its to, cc or bcc.")
    for address in map(str, (message.from_email, *message.recipients())):
        if "\r" in address or "\n" in address:
            raise ValueError(f"The address {address!r} holds a line break. Remove it.")
        if len(email.policy.default.header_factory("To", address).addresses) != 1:
            raise ValueError(f"{address!r} must be one address. List each by itself, and quote a name with a comma.")
    if message.connection is not None:
        raise ValueError("The message has a connection of its own, which cannot be stored. EMAIL_BACKEND sends it.")
    if type(message).message is not EmailMessage.message:
        raise TypeError(f"{type(message).__name__} overrides message(), which a worker cannot do. Use EmailMessage.")


def headers(message: EmailMessage) -> dict[str, str]:
    given = {name: str(value) for name, value in message.extra_headers.items()}
    domain = parseaddr(str(message.from_email))[1].rpartition("@")[2] or "localhost"
    ours = {
        "Message-ID": make_msgid(domain=punycode(domain)),
        "Date": formatdate(localtime=settings.EMAIL_USE_LOCALTIME),
    }
    return {name: value for name, value in ours.items() if name.lower() not in map(str.lower, given)} | given


def attributes(message: EmailMessage) -> dict[str, Any]:
    """Styles, and whatever was set for a particular backend, such as `tags`."""
    usual = EmailMultiAlternatives
    found = {name: getattr(message, name) for name in STYLES if hasattr(message, name)}
    found = {name: value for name, value in found.items() if value != getattr(usual, name, None)}
    found |= {name: value for name, value in vars(message).items() if name not in KNOWN and not name.startswith("_")}
    for name, value in found.items():
        try:
            json.dumps(value)
        except TypeError:
            raise TypeError(f"The message's `{name}` is not JSON, so it cannot be stored. Remove it.") from None
    return found


def pack_attachment(attachment: Any) -> dict[str, Any]:
    if isinstance(attachment, Message):
        return {"part": pack(attachment)}
    name, content, mimetype = attachment
    return {"name": name and str(name), "content": pack(content), "type": mimetype}


def pack(content: Any) -> str | dict[str, str]:
    if isinstance(content, EmailMessage):
        content = content.message()
    if isinstance(content, Message):
        content = content.as_bytes()
    if isinstance(content, bytes | bytearray | memoryview):
        return {"base64": base64.b64encode(content).decode()}
    return str(content)


def unpack(content: str | dict[str, str]) -> Any:
    return content if isinstance(content, str) else base64.b64decode(content["base64"])


def mime_part(source: bytes) -> Any:
    if django.VERSION >= (6, 0):
        return email.message_from_bytes(source, policy=email.policy.default)
    part = MIMEBase("application", "octet-stream")  # The only class that Django 5.2 attaches; no parser makes one.
    vars(part).update(vars(email.message_from_bytes(source)))
    return part
