import gzip
import json
import logging
import socket
import threading
import traceback
import tracemalloc

import pytest

from teei.jobs.outbox import fetch
from tests.jobs.outbox.servers import answer, drip


def test_it_sends_json_and_returns_the_reply_whatever_its_status(web):
    web.replies = [answer(418, {"tea": "öl"}, {"X-Pot": "yes"})]

    reply = fetch("POST", f"  {web.url}/brew?cups=2\n", json={"milk": True}, timeout=5)

    assert (reply.status, reply.ok, reply.json(), reply.headers["x-pot"]) == (418, False, {"tea": "öl"}, "yes")
    assert [(seen.path, json.loads(seen.body)) for seen in web.received] == [("/brew?cups=2", {"milk": True})]


def test_a_login_in_the_url_becomes_basic_authentication(web):
    fetch("GET", web.url.replace("//", "//me:p%40ss@"), timeout=5)

    assert web.received[0].headers["Authorization"] == "Basic bWU6cEBzcw=="


def test_a_redirect_is_not_followed(web):
    web.replies = [answer(307, headers={"Location": f"{web.url}/elsewhere"})]

    assert fetch("POST", web.url, timeout=5).status == 307
    assert len(web.received) == 1


def test_the_proxy_of_the_environment_is_used(web, monkeypatch):
    monkeypatch.setenv("http_proxy", web.url)
    monkeypatch.setenv("no_proxy", "")

    fetch("GET", f"{web.url}/hook", timeout=5)

    assert web.received[0].path == f"{web.url}/hook"  # Only a proxy is asked for a whole URL.


@pytest.mark.parametrize("opening", [b"HTTP/1.1 200 OK\r\nX-Slow: ", b"HTTP/1.1 200 OK\r\n\r\n"], ids=["head", "body"])
def test_the_timeout_ends_a_reply_that_drips(web, opening):
    web.replies = [drip(opening)]

    with pytest.raises(TimeoutError, match=r"127\.0\.0\.1 did not finish its reply within 0\.5 s"):
        fetch("GET", web.url, timeout=0.5)

    assert web.cut_off.wait(5)


def test_a_name_that_resolves_after_the_timeout_is_sent_nothing(web, monkeypatch):
    resolve, gave_up, threads = socket.getaddrinfo, threading.Event(), []

    def slow_resolver(host, *args, **kwargs):
        threads.append(threading.current_thread())
        gave_up.wait(10)
        return resolve("127.0.0.1", *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", slow_resolver)
    with pytest.raises(TimeoutError):
        fetch("POST", web.url, timeout=0.5)
    gave_up.set()
    threads[0].join(10)

    assert web.received == []


def test_nothing_is_sent_when_no_time_is_left(web):
    with pytest.raises(TimeoutError, match="No time was left"):
        fetch("POST", web.url, timeout=0)

    assert web.received == []


@pytest.mark.parametrize(("size", "truncated"), [(100, False), (101, True)])
@pytest.mark.parametrize("encoding", ["identity", "gzip"])
def test_a_body_is_cut_at_the_cap(web, size, truncated, encoding):
    body = b"1" * size
    web.replies = [answer(200, gzip.compress(body) if encoding == "gzip" else body, {"Content-Encoding": encoding})]

    reply = fetch("GET", web.url, timeout=5, max_bytes=100)

    assert (reply.body, reply.truncated) == (b"1" * 100, truncated)


def test_a_cut_body_is_not_read_as_json(web):
    web.replies = [answer(200, b"123456")]

    with pytest.raises(ValueError, match="longer than 3 bytes"):
        fetch("GET", web.url, timeout=5, max_bytes=3).json()


def test_a_compressed_body_is_not_inflated_past_the_cap(web):
    web.replies = [answer(200, gzip.compress(bytes(20_000_000), 1), {"Content-Encoding": "gzip"})]
    fetch("GET", web.url, timeout=5, max_bytes=1)  # Loads what httpx imports late.

    tracemalloc.start()
    try:
        reply = fetch("GET", web.url, timeout=5, max_bytes=1000)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert reply.truncated
    assert peak < 2_000_000


def test_with_no_room_for_a_body_it_is_not_waited_for(web):
    web.replies = [lambda handler: (handler.wfile.write(b"HTTP/1.1 202 OK\r\n\r\n"), web.closing.wait(30))]

    assert fetch("POST", web.url, timeout=5, max_bytes=0).status == 202


def echo_the_request_line(handler):
    handler.wfile.write(handler.raw_requestline + b"\r\n")


@pytest.mark.parametrize(
    ("reply", "token"),
    [
        (echo_the_request_line, "hunter2"),
        (answer(200, b"not gzip", {"Content-Encoding": "gzip"}), "hunter2"),
        (answer(), "hunter2\n"),
    ],
)
def test_an_error_names_the_host_and_no_secret(web, reply, token):
    web.replies = [reply]
    url, headers = f"{web.url}/hunter2?key=hunter2", {"Authorization": token}

    with pytest.raises(ConnectionError, match=r"127\.0\.0\.1") as caught:
        fetch("GET", url, headers=headers, timeout=5)

    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    assert caught.value.__context__ is None


def test_the_url_is_not_logged(web, caplog):
    caplog.set_level(logging.DEBUG)

    reply = fetch("GET", f"{web.url}/hunter2", timeout=5)

    assert caplog.records
    assert "hunter2" not in f"{caplog.text} {reply} {reply!r}"


@pytest.mark.parametrize(
    "url",
    [
        "",
        "hunter2",
        "http://[hunter2",
        "http://hunter2 .test",
        "ftp://127.0.0.1/hunter2",
        "http:///hunter2",
        "http://[::1]:hunter2",
    ],
)
def test_a_bad_url_is_refused_without_being_shown(url, monkeypatch):
    monkeypatch.delattr(socket, "getaddrinfo")

    with pytest.raises(ValueError, match="write it as https://host/path") as caught:
        fetch("GET", url, timeout=5)

    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
