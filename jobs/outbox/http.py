"""One HTTP exchange, bounded in time and size, that names nothing of its URL but the host.

It drives httpx's transport and not its client, because the client logs the whole URL and Sentry records it. httpx's
timeouts bound each read and not their sum, so the exchange has a thread of its own, which the caller can cut off.
"""

import base64
import functools
import ipaddress
import json
import re
import socket
import ssl
import threading
import urllib.request
import zlib
from collections.abc import Mapping
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any

import httpx

HOST = re.compile(rb"[\w.:-]+")  # httpx would percent-encode anything else, and look that up.
NAT64 = ipaddress.ip_network("64:ff9b::/96")

tls_context = functools.cache(httpx.create_ssl_context)
loading_tls = threading.Lock()


@dataclass(frozen=True)
class Reply:
    host: str
    status: int
    headers: Mapping[str, str] = field(repr=False)
    body: bytes = field(repr=False)
    truncated: bool

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    def json(self) -> Any:
        if self.truncated:
            raise ValueError(f"The reply from {self.host} is longer than {len(self.body):,} bytes.")
        try:
            return json.loads(self.body)
        except (ValueError, RecursionError):
            raise ValueError(f"The reply from {self.host} is not JSON.") from None

    def __str__(self) -> str:
        return f"{self.host} answered {self.status} {httpx.codes.get_reason_phrase(self.status)}".strip()


def fetch(
    method: str,
    url: str,
    *,
    timeout: float,
    json: Any = None,
    content: bytes | None = None,
    headers: Mapping[str, str] | None = None,
    max_bytes: int = 1024 * 1024,
    public_only: bool = False,
) -> Reply:
    """Return the reply, whatever its status, within `timeout` seconds in all. A redirect is not followed.

    The body is cut at `max_bytes`; with 0 it is not waited for. A bad URL raises ValueError. No reply raises an
    OSError: TimeoutError, ConnectionError, or PermissionError when `public_only` refuses the host's address.
    """
    target = parse_url(url)
    request = httpx.Request(method, target, json=json, content=content, headers=headers)
    request.headers.setdefault("User-Agent", "teei")
    request.headers.setdefault("Accept-Encoding", "identity")
    if target.userinfo:
        login = base64.b64encode(f"{target.username}:{target.password}".encode()).decode()
        request.headers.setdefault("Authorization", f"Basic {login}")
    return Exchange(request, timeout, max_bytes, public_only).finish()


def parse_url(url: str) -> httpx.URL:
    with suppress(httpx.InvalidURL, ValueError):
        parsed = httpx.URL(url.strip())
        if parsed.scheme in ("http", "https") and HOST.fullmatch(parsed.raw_host) and 0 < (parsed.port or 1) < 65536:
            return parsed
    raise ValueError("The URL is not valid: write it as https://host/path. It is not shown, as it may hold a secret.")


def is_public(text: str) -> bool:
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address):
        if address.is_site_local:
            return False
        # These forms carry an IPv4 address, and that is where the packets end up.
        translated = ipaddress.IPv4Address(address.packed[-4:]) if address in NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    return address.is_global and not (address.is_multicast or address.is_reserved)


class Exchange:
    def __init__(self, request: httpx.Request, timeout: float, max_bytes: int, public_only: bool) -> None:
        self.request, self.timeout, self.max_bytes, self.public_only = request, timeout, max_bytes, public_only
        self.host = request.url.host
        self.result: Future[Reply] = Future()
        self.lock = threading.Lock()
        self.line: socket.socket | None = None
        self.over = False

    def finish(self) -> Reply:
        if self.timeout <= 0:
            raise TimeoutError(f"No time was left to call {self.host}.")
        threading.Thread(target=self.work, name="teei-fetch", daemon=True).start()
        try:
            if not wait([self.result], self.timeout).done:
                raise self.too_slow()
        finally:
            self.hang_up()
        return self.result.result()

    def work(self) -> None:
        try:
            self.result.set_result(self.call_public_address() if self.public_only else self.call(self.proxy()))
        except Exception as error:
            # A new exception, never raised here, so that it chains to none of those that may quote the request.
            self.result.set_exception(self.explain(error))

    def proxy(self) -> str | None:
        proxies = {} if urllib.request.proxy_bypass(self.host) else urllib.request.getproxies()
        return proxies.get(self.request.url.scheme) or proxies.get("all")

    def call_public_address(self) -> Reply:
        """Resolve once and connect by number, so that a second answer from DNS cannot replace the checked one."""
        url = self.request.url
        answers = socket.getaddrinfo(url.raw_host.decode(), None, type=socket.SOCK_STREAM)
        addresses = [str(answer[4][0]) for answer in answers]
        if not all(map(is_public, addresses)):
            raise PermissionError(f"{self.host} has a private address, so it was not called.")
        self.request.extensions["sni_hostname"] = url.raw_host.decode()
        for address in addresses[:-1]:
            self.request.url = url.copy_with(host=address)
            with suppress(httpx.ConnectError, httpx.ConnectTimeout):
                return self.call(connect_within=self.timeout / len(addresses))
        self.request.url = url.copy_with(host=addresses[-1])
        return self.call()

    def call(self, proxy: str | None = None, connect_within: float | None = None) -> Reply:
        timeouts = httpx.Timeout(self.timeout, connect=connect_within or self.timeout)
        self.request.extensions.update(timeout=timeouts.as_dict(), trace=self.hold_line)
        transport = httpx.HTTPTransport(verify=self.trust(), proxy=proxy)
        with transport, closing(transport.handle_request(self.request)) as response:
            body = self.read(response) if self.max_bytes else b""
        truncated = len(body) > self.max_bytes or not self.max_bytes
        return Reply(self.host, response.status_code, response.headers, body[: self.max_bytes], truncated)

    def trust(self) -> ssl.SSLContext:
        """Loading the certificates is slow, so it is done once however many calls start together, and only for TLS."""
        if self.request.url.scheme == "http":
            return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        with loading_tls:
            return tls_context()

    def read(self, response: httpx.Response) -> bytes:
        """Read one byte past the cap at most. httpx's own decoders would inflate a chunk to any size."""
        compressed = response.headers.get("Content-Encoding", "").lower() in ("gzip", "deflate")
        inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
        body = bytearray()
        for chunk in response.iter_raw():
            room = self.max_bytes + 1 - len(body)
            body += inflater.decompress(chunk, room) if compressed else chunk[:room]
            if len(body) > self.max_bytes or inflater.eof:
                break
        return bytes(body)

    def hold_line(self, event: str, info: dict[str, Any]) -> None:
        if not event.endswith("connect_tcp.complete"):
            return
        with self.lock:
            if self.line:
                self.line.close()
            if self.over:  # The caller has been told that the call failed, so nothing may be sent now.
                info["return_value"].close()
                raise self.too_slow()
            self.line = info["return_value"].get_extra_info("socket").dup()  # TLS takes over the original.

    def hang_up(self) -> None:
        with self.lock:
            self.over = True
            if self.line:
                with self.line, suppress(OSError):
                    self.line.shutdown(socket.SHUT_RDWR)

    def too_slow(self) -> TimeoutError:
        return TimeoutError(f"{self.host} did not finish its reply within {self.timeout:.3g} s.")

    def explain(self, error: Exception) -> OSError:
        if isinstance(error, PermissionError):
            return PermissionError(str(error))
        if isinstance(error, httpx.TimeoutException):
            return self.too_slow()
        if isinstance(error, httpx.NetworkError | OSError):  # The system's own words, which quote nothing of ours.
            return ConnectionError(f"The connection to {self.host} failed: {error}")
        if isinstance(error, httpx.LocalProtocolError):
            return ConnectionError(f"The request to {self.host} was not sent: a header holds an illegal character.")
        return ConnectionError(f"{self.host} gave no valid HTTP reply ({type(error).__name__}).")
