"""Every name here is answered by a fake resolver, and only ever with a loopback address."""

import socket
import ssl

import pytest
import trustme

from teei.jobs.outbox import fetch, http
from tests.jobs.outbox.servers import web_server


@pytest.fixture
def answers(monkeypatch):
    """The addresses of `server.test`, one list for each look-up; the last is repeated."""
    resolve, queue = socket.getaddrinfo, []

    def fake_resolver(host, *args, **kwargs):
        if host != "server.test":
            assert host.startswith("127.")
            return resolve(host, *args, **kwargs)
        addresses = queue.pop(0) if len(queue) > 1 else queue[0]
        return [found for address in addresses for found in resolve(address, *args, **kwargs)]

    monkeypatch.setattr(socket, "getaddrinfo", fake_resolver)
    return queue


@pytest.fixture
def stand_in_for_public(monkeypatch):
    monkeypatch.setattr(http, "is_public", lambda address: address != "127.0.0.1")


@pytest.mark.parametrize("host", ["server.test", "127.0.0.1"])
def test_a_private_address_is_called_only_when_allowed(web, answers, host):
    answers.append(["127.0.0.1"])
    url = f"http://{host}:{web.port}"

    with pytest.raises(PermissionError, match="has a private address"):
        fetch("GET", url, timeout=5, public_only=True)
    assert web.received == []

    fetch("GET", url, timeout=5)
    assert len(web.received) == 1


def test_one_private_address_among_several_is_enough_to_refuse(web, answers, stand_in_for_public):
    answers.append(["127.0.0.2", "127.0.0.1"])

    with web_server("127.0.0.2", web.port) as public, pytest.raises(PermissionError):
        fetch("GET", f"http://server.test:{web.port}", timeout=5, public_only=True)

    assert web.received == public.received == []


def test_the_checked_address_is_the_one_connected_to(web, answers, stand_in_for_public):
    answers.extend([["127.0.0.2"], ["127.0.0.1"]])

    with web_server("127.0.0.2", web.port) as public:
        fetch("GET", f"http://server.test:{web.port}", timeout=5, public_only=True)

    assert [seen.headers["Host"] for seen in public.received] == [f"server.test:{web.port}"]
    assert web.received == []


def test_the_next_address_is_tried_when_one_refuses(answers, stand_in_for_public):
    answers.append(["127.0.0.3", "127.0.0.2"])

    with web_server("127.0.0.2") as public, socket.socket() as deaf:
        deaf.bind(("127.0.0.3", public.port))
        assert fetch("GET", f"http://server.test:{public.port}", timeout=5, public_only=True).ok


def test_the_certificate_is_checked_against_the_name(answers, stand_in_for_public, monkeypatch):
    answers.append(["127.0.0.2"])
    authority, trust = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(trust)
    monkeypatch.setattr(http, "tls_context", lambda: trust)

    def call_server_certified_as(name):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(name).configure_cert(tls)
        with web_server("127.0.0.2", tls=tls) as server:
            return fetch("GET", f"https://server.test:{server.port}", timeout=5, public_only=True)

    assert call_server_certified_as("server.test").ok
    with pytest.raises(ConnectionError, match="CERTIFICATE_VERIFY_FAILED"):
        call_server_certified_as("other.test")


def test_addresses_are_classified_without_being_called():
    private = "127.0.0.1 10.0.0.1 192.168.0.1 100.64.0.1 169.254.0.1 0.0.0.0 224.0.1.1 ::1 fd00::1 fe80::1 fec0::1"
    wrapped = "::ffff:127.0.0.1 64:ff9b::127.0.0.1 2002:7f00:1:: ::127.0.0.1"
    public = "11.0.0.1 2600::1 ::ffff:11.0.0.1 64:ff9b::11.0.0.1"

    assert list(filter(http.is_public, f"{private} {wrapped} {public}".split())) == public.split()
