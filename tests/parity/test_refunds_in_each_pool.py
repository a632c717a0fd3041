"""Each pool tells its main process in its own way that a message did nothing. Only `scripts/parity` runs this."""

import json
import os
from uuid import uuid4

import pytest

from tests.club import tasks
from tests.club.models import Note
from tests.jobs.examples import fire
from tests.support.waiting import until


@pytest.mark.skipif(os.environ.get("PARITY") != "whole", reason="It starts five workers.")
@pytest.mark.parametrize("pool", ["prefork", "solo", "threads", "gevent", "eventlet"])
def test_a_stale_message_spends_none_of_a_rate_limit(cluster, worker, broker, pool):
    fire(tasks.plain, after_each=worker.send)
    stale = json.loads(broker.lindex("celery", 0))
    stale["headers"]["teei_run"] = stale["headers"]["id"] = stale["properties"]["delivery_tag"] = str(uuid4())
    broker.rpush("celery", json.dumps(stale))
    cluster.worker("-P", pool, CELERY_TASK_ANNOTATIONS={tasks.plain.name: {"rate_limit": "1/h"}})
    assert until(Note.texts, 30) == ["plain"]
