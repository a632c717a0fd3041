from typing import Any

from django.conf import settings

from teei.jobs import GiveUp
from teei.jobs.outbox import Reply, fetch

TIMEOUT = 5


class Client:
    """The service at the setting `<prefix>_URL`. Whatever goes wrong on the way there is an `OSError`."""

    prefix: str

    def __init__(self) -> None:
        self.url = getattr(settings, f"{self.prefix}_URL").rstrip("/")
        self.token = getattr(settings, f"{self.prefix}_TOKEN")
        if not self.url:
            raise GiveUp(f"{self.prefix}_URL is not set, so nothing was done. Set it, or pause this periodic task.")

    def request(self, method: str, path: str, json: Any = None) -> Reply:
        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        return fetch(method, f"{self.url}/{path}", json=json, headers=headers, timeout=TIMEOUT)
