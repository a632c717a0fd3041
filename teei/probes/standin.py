"""Stand-ins for the servers that the demo probes: /up, /slow and /broken."""

import time
from collections.abc import Iterator
from wsgiref.types import StartResponse, WSGIEnvironment

STATUSES = {"up": "200 OK", "slow": "200 OK", "broken": "503 Service Unavailable"}


def application(environ: WSGIEnvironment, start_response: StartResponse) -> Iterator[bytes]:
    manner = environ["PATH_INFO"].strip("/")
    start_response(STATUSES.get(manner, "404 Not Found"), [("Content-Type", "text/plain")])
    for word in b"A stand-in for a probed server.".split():
        if manner == "slow":
            time.sleep(0.25)
        yield word + b" "
