import random
import socket
import sys
from contextlib import closing
from http.client import HTTPConnection, HTTPException

LOOPBACK = "127.0.0.1"

# Below the range that the kernel lends to outgoing connections, so a stopped server finds its port still free.
PRIVATE_PORTS = range(15000, 32000)


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        # Servers set this too: a connection that is still closing does not hold the port against them.
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((LOOPBACK, port))
        except OSError:
            return False
    return True


def free_port() -> int:
    # Not the shared generator: parallel tests that seed it alike would all pick the same port.
    return next(port for port in random.SystemRandom().sample(PRIVATE_PORTS, 200) if is_free(port))


def answers(port: int) -> bool:
    """Whether a web server on this port replies at all. A redirect or a demand for a login counts."""
    with closing(HTTPConnection(LOOPBACK, port, timeout=5)) as connection:
        try:
            connection.request("GET", "/")
            return connection.getresponse().status < 500
        except (OSError, HTTPException):
            return False


if __name__ == "__main__":  # A container's health check.
    sys.exit(not answers(int(sys.argv[1])))
