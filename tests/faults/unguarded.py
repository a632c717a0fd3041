"""Negative controls. A beat or a worker that imports this goes without the guards named in its `WITHOUT` setting."""

from contextlib import nullcontext
from unittest import mock

from django.conf import settings

REMOVALS = {
    "fence": ("jobs.fence.HELD", "WITH held AS (SELECT)"),
    "heartbeat": ("jobs.worker.heartbeat.Heartbeat.keeping", lambda *_: nullcontext()),
    "timer": ("jobs.worker.process.killed_after", lambda _: nullcontext()),
    "postponing": ("jobs.worker.process.undisturbed", nullcontext),
    "reconnecting": ("jobs.worker.reconnecting.protect", lambda _: None),
    "sparing receipts": ("jobs.worker.receipts.Receipts.take_over", lambda _: None),
    "giving back": ("jobs.worker.receipts.Receipts._write", lambda *_: None),
    "dropping timers": ("jobs.worker.timers.drop_cancelled", lambda _: None),
    "cleaning": ("jobs.worker.session.Session.clean", lambda _, **__: None),
}

for guard in getattr(settings, "WITHOUT", ()):
    mock.patch(*REMOVALS[guard]).start()
