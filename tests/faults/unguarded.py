"""Negative controls. A beat or a worker that imports this goes without the guards named in its `WITHOUT` setting."""

from contextlib import nullcontext
from unittest import mock

from django.conf import settings

REMOVALS = {
    "fence": ("teei.jobs.fence.HELD", "WITH held AS (SELECT)"),
    "heartbeat": ("teei.jobs.worker.heartbeat.Heartbeat.keeping", lambda *_: nullcontext()),
    "timer": ("teei.jobs.worker.process.killed_after", lambda _: nullcontext()),
    "postponing": ("teei.jobs.worker.process.undisturbed", nullcontext),
    "reconnecting": ("teei.jobs.compat.reconnecting.protect", lambda _: None),
    "sparing receipts": ("teei.jobs.compat.receipts.Receipts.take_over", lambda *_: None),
    "giving back": ("teei.jobs.compat.receipts.Receipts._write", lambda *_: None),
    "dropping timers": ("teei.jobs.compat.timers.drop_cancelled", lambda _: None),
    "cleaning": ("teei.jobs.worker.session.Session.clean", lambda _, **__: None),
}

for guard in getattr(settings, "WITHOUT", ()):
    mock.patch(*REMOVALS[guard]).start()
