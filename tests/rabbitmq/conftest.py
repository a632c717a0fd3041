"""These need RabbitMQ, so they run only when their files are named, as `scripts/brokers` does."""

import kombu
import pytest
from celery import current_app

from tests.chaos.brokers import RabbitMQ
from tests.faults.conftest import gate, new_gate  # noqa: F401
from tests.support import driver

collect_ignore_glob = ["test_*.py"]


@pytest.fixture(scope="session")
def rabbitmq_server(tmp_path_factory):
    with RabbitMQ(tmp_path_factory.mktemp("rabbitmq"), consumer_timeout=3) as server:
        yield server


@pytest.fixture
def rabbitmq(rabbitmq_server, transactional_db, monkeypatch):
    """The broker of this process, and of the `cluster`. Ask for a `queue` that no other test has used."""
    monkeypatch.setenv("CELERY_BROKER_URL", rabbitmq_server.start().url)
    driver.disconnect_from_broker()
    yield rabbitmq_server
    driver.disconnect_from_broker()


@pytest.fixture
def queue(request):
    return f"q{abs(hash(request.node.nodeid))}"


@pytest.fixture
def define(monkeypatch, queue):
    """Give the test's queue these arguments, as `task_queues` would."""

    def with_arguments(**arguments):
        arguments = {f"x-{name.replace('_', '-')}": value for name, value in arguments.items()}
        defined = kombu.Queue(queue, kombu.Exchange(queue), queue, queue_arguments=arguments)
        monkeypatch.setitem(current_app.amqp.queues, queue, defined)
        return defined

    return with_arguments


@pytest.fixture
def channel(rabbitmq):
    """Another client's."""
    connection = kombu.Connection(rabbitmq.url)
    yield connection.default_channel
    connection.collect()


@pytest.fixture
def cluster(cluster, rabbitmq):
    cluster.redis_url = rabbitmq.url
    cluster.settings["CELERY_IMPORTS"] = ["tests.rabbitmq.tasks"]
    return cluster
