import io

import pytest

from teei.evenhall import demo, standin
from tests.jobs.outbox.servers import answer, web_server


def stand_in(handler):
    body, statuses = handler.server.received[-1].body, []
    environ = {"wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": len(body)}
    content = b"".join(standin.application(environ, lambda status, headers: statuses.append(status)))
    answer(int(statuses[0][:3]), content)(handler)


@pytest.fixture
def partner(settings, transactional_db):
    """The stand-in on loopback, and six demo referrals to ask it about."""
    demo.populate()
    with web_server() as server:
        server.replies = [stand_in]
        settings.EVENHALL_URL = server.url
        yield server
