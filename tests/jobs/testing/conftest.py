import kombu
import pytest

from tests.club.models import Member


@pytest.fixture(autouse=True)
def no_broker(monkeypatch):
    """Notes every try at reaching a broker, since the engine swallows the error of one."""
    tries = []

    def refuse(connection, *args, **kwargs):
        tries.append(connection)
        raise ConnectionRefusedError

    monkeypatch.setattr(kombu.Connection, "_ensure_connection", refuse)
    yield tries
    assert not tries


@pytest.fixture
def two_members(db):
    return Member.objects.bulk_create([Member(name="a"), Member(name="b")])
