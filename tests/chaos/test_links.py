"""The link is as silent as it claims, or the faults that use it would prove nothing."""

import socket
import socketserver
import sys
import threading

import pytest

from teei.stack.ports import LOOPBACK
from tests.support.links import Link


class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        while data := self.request.recv(100):
            self.request.sendall(data)


@pytest.fixture
def link():
    with socketserver.ThreadingTCPServer((LOOPBACK, 0), Echo) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        with Link(server.server_address[1]) as link:
            yield link
        server.shutdown()


def connect(link):
    client = socket.create_connection((LOOPBACK, link.port), timeout=30)
    client.sendall(b"hello")
    assert client.recv(100) == b"hello"
    return client


def silence_after_sending(client, seconds):
    """The kernel's error number if it gave the connection up, and None if we tired of waiting."""
    client.sendall(b"anyone?")
    client.settimeout(seconds)
    with pytest.raises(TimeoutError) as silence:
        client.recv(100)
    client.settimeout(30)
    return silence.value.errno


def test_a_stranded_connection_stays_silent_while_a_new_one_passes(link):
    with connect(link) as old:
        close = link.strand()
        connect(link).close()
        silence_after_sending(old, 0.1)
        close()
        assert old.recv(100) == b""


def test_a_connection_carries_on_after_a_silence(link):
    with connect(link) as client:
        with link.silent():
            silence_after_sending(client, 0.1)
        assert client.recv(100) == b"anyone?"
        connect(link).close()


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux lets a socket drop its packets.")
@pytest.mark.parametrize(("acknowledging", "seconds"), [(False, 30), (True, 1)])
def test_the_kernel_notices_unless_the_link_still_acknowledges(link, acknowledging, seconds):
    with connect(link) as client:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 300)
        link.strand(acknowledging)
        assert bool(silence_after_sending(client, seconds)) != acknowledging
