import pytest

from teei.jobs.delivery.broker_checks import check_broker


@pytest.mark.parametrize(
    ("url", "found"),
    [("redis://127.0.0.1:1", []), ("amqp://127.0.0.1:1", []), ("memory://", ["teei.W060"])],
)
def test_a_broker_that_is_not_tested_is_named_with_no_connection_made(monkeypatch, url, found):
    monkeypatch.setenv("CELERY_BROKER_URL", url)
    assert [message.id for message in check_broker()] == found
