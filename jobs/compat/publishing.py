"""Kombu's producer."""

from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cached_property
from types import FunctionType
from typing import Any

from celery import Celery, Task
from celery._state import get_current_worker_task
from celery.app.amqp import AMQP
from celery.backends.base import DisabledBackend
from celery.signals import after_task_publish, before_task_publish
from kombu import Connection, Producer, exceptions

from teei.jobs.compat import rabbitmq
from teei.jobs.compat.versions import Need, Optimisation, Range

BATCHES = Optimisation("sending many messages in one round trip", Range("kombu", "5.7", "6"))
UNHOOKED = Optimisation("asking Celery only once about calls that no hook hears of", Range("celery", "5.4", "5.8"))


def make_producer(app: Celery, connection: Connection) -> Producer:
    if rabbitmq.serves(connection):
        return rabbitmq.Producer(connection)
    return app.amqp.Producer(connection, auto_declare=False)


def connect(producer: Producer) -> None:
    if isinstance(producer, rabbitmq.Producer):
        producer.connect()
    else:
        producer.connection.ensure_connection(max_retries=0)


def batch(producer: Producer) -> AbstractContextManager[object]:
    """What the block publishes may be held back until it ends. After an error, any part of it may have arrived."""
    return producer.batch() if BATCHES.applies else nullcontext()


def broker_errors(producer: Producer) -> tuple[type[Exception], ...]:
    connection = producer.connection
    of_a_batch = getattr(exceptions, "BatchPublishError", exceptions.OperationalError)
    return (exceptions.OperationalError, of_a_batch, *connection.connection_errors, *connection.channel_errors)


def is_refusal(error: Exception) -> bool:
    """Whether one of the `broker_errors` is about one message or queue, and says nothing of the broker.

    An unknown compression is a KeyError. Redis says WRONGTYPE if something else has the key that a queue's name needs.
    """
    return isinstance(error, KeyError) or "WRONGTYPE" in str(error)


def depth(producer: Producer, queue: str) -> int:
    if isinstance(producer, rabbitmq.Producer):
        return producer.depth(queue)
    try:
        return producer.channel.queue_declare(queue, passive=True).message_count
    except Exception as error:
        if isinstance(error, exceptions.ChannelError) or is_refusal(error):  # On Redis an empty queue is missing.
            return 0
        raise


def keeps(producer: Producer, mark: str) -> bool:
    if isinstance(producer, rabbitmq.Producer):
        return producer.keeps(mark)
    if producer.connection.transport.driver_type != "redis":
        return True
    return producer.channel.client.hset(mark, "present", 1) == 0  # A command to which Kombu adds its key prefix.


class Recorder:
    """Stands in for a producer, and keeps the task's message instead of sending it."""

    def __init__(self, app: Celery) -> None:
        self.connection = self
        self.message: dict[str, Any] | None = None
        self.borrowed = ExitStack()
        self._app = app

    def publish(self, body: Any, **options: Any) -> None:
        if self.message is None and "task" in options["headers"]:  # What follows it is the event "task-sent".
            self.message = {"body": body, **options}

    def _reraise_as_library_errors(self) -> AbstractContextManager[object]:
        return nullcontext()

    @cached_property
    def channel(self) -> Any:
        """The rpc result backend declares its queue on it."""
        return self.borrowed.enter_context(self._app.producer_or_acquire()).channel


NEEDS = (
    Need(
        "run a project's hooks without sending",
        Range("kombu", "5.3.4", "6"),
        lambda: hasattr(Connection, "_reraise_as_library_errors"),
    ),
)


def hearers(task_name: str) -> int:
    """How many receivers the publish signals have for this task. Celery has no public way to ask."""
    return sum(len(signal._live_receivers(task_name)) for signal in (before_task_publish, after_task_publish))


def is_as_celery_made_it(app: Celery, task: Task, keeps_results: bool) -> bool:
    """Whether a call's message depends on nothing but its options. Sentry, for one, patches these methods."""
    if not UNHOOKED.applies or get_current_worker_task() or app.conf.task_always_eager or type(app.amqp) is not AMQP:
        return False
    if keeps_results and not (task.ignore_result or isinstance(app.backend, DisabledBackend)):
        return False
    methods = (Task.apply_async, type(task).shadow_name, Celery.send_task)
    return (
        all(type(each) is FunctionType and each.__globals__["__name__"].startswith("celery.") for each in methods)
        and not (vars(task).keys() & {"apply_async", "shadow_name"} or "send_task" in vars(app))
        and not getattr(task, "_dump_pydantic_arguments", None)
    )


def check_arguments(task: Task, args: Any, kwargs: Any) -> None:
    """As `apply_async` does."""
    if task.typing and hasattr(task, "__header__"):
        task.__header__(*args, **kwargs)
