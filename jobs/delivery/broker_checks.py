"""A system check of which broker the project uses."""

from typing import Any

from celery import current_app
from django.core import checks
from django.core.checks import CheckMessage, Warning

#: Kombu's names for Redis and for py-amqp. It says "librabbitmq" for an amqp:// URL whenever that is installed.
SERVED = {"redis", "rediss", "sentinel", "amqp", "amqps", "pyamqp"}


@checks.register("jobs", deploy=True)
def check_broker(**_: Any) -> list[CheckMessage]:
    transport = current_app.connection_for_write().transport_cls
    if transport in SERVED:
        return []
    message = (
        f"teei has not been tested with the broker transport {transport!r}. A send may hang or be lost unnoticed, and "
        "a waiting run may get needless copies."
    )
    return [Warning(message, hint="Use Redis, Valkey, or RabbitMQ through a pyamqp:// URL.", id="teei.W060")]
