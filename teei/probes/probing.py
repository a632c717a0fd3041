import hashlib
import time

from django.conf import settings
from django.utils import timezone

from teei.jobs.outbox import fetch
from teei.probes.models import Round, Server, Snapshot

MOST_BYTES = 256 * 1024


def probe(server: Server, round: Round, timeout: float) -> Snapshot:
    """Look at the server, and return an unsaved snapshot. It makes no query, so it needs no connection of its own."""
    snapshot = Snapshot(server=server, round=round, due_at=server.due_at, host=server.host, probed_at=timezone.now())
    began = time.monotonic()
    try:
        public_only = not settings.PROBES_ALLOW_PRIVATE
        reply = fetch("GET", server.url, timeout=timeout, max_bytes=MOST_BYTES, public_only=public_only)
    except PermissionError as error:
        snapshot.state, snapshot.detail = Snapshot.State.REFUSED, f"{error} PROBES_ALLOW_PRIVATE would allow it."
    except ValueError:
        snapshot.state, snapshot.detail = Snapshot.State.REFUSED, "The URL is not valid. Write it as https://host/path."
    except OSError as error:
        snapshot.state, snapshot.detail = Snapshot.State.DOWN, str(error)
    else:
        snapshot.state = Snapshot.State.UP if reply.status < 400 else Snapshot.State.DOWN
        snapshot.status, snapshot.detail = reply.status, f"{reply}."
        snapshot.body_sha256 = "" if reply.truncated else hashlib.sha256(reply.body).hexdigest()
    snapshot.milliseconds = int((time.monotonic() - began) * 1000)
    return snapshot
