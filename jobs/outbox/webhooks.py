"""Webhooks, signed by the Standard Webhooks scheme so that a receiver can verify them with a stock library."""

import base64
import hmac
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from teei.jobs.api.decorator import job
from teei.jobs.api.handle import Handle
from teei.jobs.api.run import Run
from teei.jobs.errors import GiveUp, NotDispatched, RetryLater
from teei.jobs.outbox.endpoints import check_setting, check_url, freeze_body, post, read_setting, retry_after
from teei.jobs.outbox.policy import FOR_A_DAY, require_key

PREFIX = "whsec_"
#: With 409, a receiver that honours Idempotency-Key says that it is still at work on an earlier attempt.
PASSING_REFUSALS = {408, 409, 421, 423, 425, 429}


def send_webhook(
    url: str,
    payload: Any,
    *,
    key: Any,
    secret_setting: str | None,
    token_setting: str | None = None,
    public_only: bool = False,
) -> Handle:
    """POST `payload` as JSON to `url`, or to the URL in the setting of that name, after the transaction commits.

    `secret_setting` names the setting that holds the signing secret, or is None to send unsigned. `token_setting`
    names one that holds a bearer token. Set `public_only` when someone else chose the URL.
    """
    return webhook.using(key=require_key(key)).enqueue(
        url=check_url(url),
        body=freeze_body(payload),
        secret_setting=check_setting("secret_setting", secret_setting),
        token_setting=check_setting("token_setting", token_setting),
        public_only=public_only,
    )


@job(name="jobs.outbox.webhook", time_limit=45, budget=30, max_bytes=1024 * 1024, **FOR_A_DAY)
def webhook(
    run: Run, url: str, body: str, secret_setting: str | None, token_setting: str | None, public_only: bool
) -> dict[str, Any]:
    headers = {"webhook-id": run.idempotency_key(), "webhook-timestamp": str(int(time.time()))}
    if secret_setting:
        signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.{body}"
        headers["webhook-signature"] = " ".join(sign(key, signed) for key in signing_keys(secret_setting))
    try:
        # The status says it all, so a long or slow body cannot turn a delivery into a retry.
        reply = post(run, url, body, token_setting, headers, max_bytes=0, public_only=public_only)
    except PermissionError as error:
        raise GiveUp(str(error)) from None
    except OSError as error:
        raise NotDispatched(str(error)) from None
    if reply.ok:
        return {"host": reply.host, "status": reply.status}
    if 300 <= reply.status < 400:
        raise GiveUp(f"{reply}. Redirects are not followed: send the webhook to the final URL.")
    if reply.status >= 500 or reply.status in PASSING_REFUSALS or retry_after(reply):
        raise RetryLater(f"{reply}.", after=retry_after(reply))
    raise GiveUp(f"{reply}, which is final.")


def signing_keys(setting: str) -> list[bytes]:
    """The setting holds one secret, or a list of them while one replaces another."""
    value = read_setting(setting)
    secrets = value if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]
    try:
        return [key for secret in secrets for key in keys_of(secret)]
    except ValueError as fault:
        raise NotDispatched(f"A secret in {setting} {fault}, so nothing was sent.") from None


def keys_of(secret: object) -> list[bytes]:
    if not isinstance(secret, str | bytes):
        raise ValueError("is not text")
    if secret.strip() in ("", b"", PREFIX):
        raise ValueError("is empty")
    if isinstance(secret, bytes):
        return [secret]
    text = secret.strip()
    if text.startswith(PREFIX):
        encoded = text.removeprefix(PREFIX)
        try:
            return [base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)]
        except ValueError:
            raise ValueError(f"starts with {PREFIX} but is not base64 after it") from None
    # A stock library decodes it even without the prefix, while a receiver's own code may take it as it stands.
    keys = [text.encode(errors="surrogateescape")]
    with suppress(ValueError):
        keys.append(base64.b64decode(text + "=="))
    return [key for key in keys if key]


def sign(key: bytes, content: str) -> str:
    return "v1," + base64.b64encode(hmac.digest(key, content.encode(), "sha256")).decode()
