"""A form takes effect once: the first request to store its digest carries it out."""

import time
from uuid import UUID

from teei.jobs import db
from teei.jobs.models import Submission

#: How long a second request waits to learn what the first one did, in seconds.
PATIENCE = 10

TAKE = """
INSERT INTO teei_jobs_submission (id, at) VALUES (%(id)s, statement_timestamp()) ON CONFLICT DO NOTHING RETURNING id
"""


def earlier(digest: UUID) -> Submission | None:
    """None means that the caller is the first, and must end with `finish` or `give_back`."""
    give_up = time.monotonic() + PATIENCE
    while not db.rows(TAKE, id=digest):
        first = Submission.objects.filter(pk=digest).first()
        if first and (first.destination or time.monotonic() > give_up):
            return first
        time.sleep(0.05)
    return None


def finish(digest: UUID, destination: str, said: str) -> None:
    Submission.objects.filter(pk=digest).update(destination=destination, said=said)


def give_back(digest: UUID) -> None:
    Submission.objects.filter(pk=digest).delete()
