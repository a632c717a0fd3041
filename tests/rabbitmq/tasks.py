"""Tasks and negative controls, for the tests and for their workers."""

from contextlib import ExitStack

from celery import shared_task
from django.conf import settings

import tests.faults.tasks  # noqa: F401
from tests.club.models import Note
from tests.faults.gates import wait_at
from tests.support.unguarded import REMOVALS, replaced, without

REMOVALS.update(
    {
        "confirms": replaced("compat.rabbitmq.OPTIONS", {}),
        "shunning": replaced("compat.rabbitmq.SHUN_FOR", 0),
        "returns": replaced("compat.rabbitmq.Producer._note_return", lambda *_: None),
        "noticing a block": replaced("compat.rabbitmq.Producer._note_block", lambda *_: None),
        "noticing a close": replaced("compat.rabbitmq.Producer._catch_up", lambda _: None),
        "outliving RabbitMQ": replaced("compat.reconnecting._outlive_rabbitmq", lambda _: None),
    }
)

# A worker applies `WITHOUT` before it has read the above.
_for_good = ExitStack()
_for_good.enter_context(without(*getattr(settings, "WITHOUT_ON_RABBITMQ", ())))


@shared_task(acks_late=True)
def plain_gated(gate):
    Note.write("plain")
    wait_at(gate)


@shared_task(bind=True)
def retries_once(task):
    Note.write(f"try {task.request.retries}")
    if not task.request.retries:
        raise task.retry(countdown=5)
