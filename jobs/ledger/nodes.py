"""A beat's or a worker's row in the list of nodes, which tells the owner and health who is there."""

import platform
import socket
import time
from typing import Any
from uuid import uuid4

from django.db.models.functions import Now

from teei.jobs import conf
from teei.jobs.compat.versions import installed
from teei.jobs.models import Node


class Presence:
    def __init__(self, kind: Node.Kind, name: str, **facts: Any) -> None:
        self.id = uuid4()
        self.name = name
        versions = {package: installed(package) for package in ("teei", "Celery", "Django")}
        versions["Python"] = platform.python_version()
        self._facts = {"kind": kind, "name": name, "host": socket.gethostname(), "versions": versions, **facts}
        self._reported: dict[str, Any] | None = None
        self._due = 0.0

    def report(self, **news: Any) -> None:
        """Write if there is news or it is time to. The long list of task names is written only once."""
        if news == self._reported and time.monotonic() < self._due:
            return
        if not Node.objects.filter(pk=self.id).update(last_seen=Now(), **news):
            here = {"deployment": conf.deployment(), "owner": conf.owner(), "armed": conf.armed()}
            Node.objects.create(pk=self.id, started_at=Now(), last_seen=Now(), **here, **self._facts, **news)
        self._reported, self._due = news, time.monotonic() + Node.REPORT_EVERY

    def leave(self) -> None:
        Node.objects.filter(pk=self.id).update(last_seen=Now(), stopped=True, holds=None)
