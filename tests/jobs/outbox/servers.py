"""Loopback servers whose replies a test scripts."""

import email.policy
import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller

from teei.stack.servers import free_port


@dataclass
class Received:
    method: str
    path: str
    headers: Message
    body: bytes


def answer(status=200, body=b"", headers=None):
    """A reply. A body that is not bytes is sent as JSON."""
    content = body if isinstance(body, bytes) else json.dumps(body).encode()

    def reply(handler):
        handler.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            handler.send_header(name, str(value))
        handler.end_headers()
        handler.wfile.write(content)

    return reply


def drip(opening=b"HTTP/1.1 200 OK\r\n\r\n"):
    """A reply that never ends, and is never silent for long."""

    def reply(handler):
        handler.wfile.write(opening)
        try:
            while not handler.server.closing.wait(0.02):
                handler.wfile.write(b"x")
        except OSError:
            handler.server.cut_off.set()

    return reply


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.received.append(Received(self.command, self.path, self.headers, body))
        replies = self.server.replies
        with suppress(OSError):
            (replies.pop(0) if len(replies) > 1 else replies[0])(self)

    do_GET = do_POST

    def log_message(self, *args):
        pass


class WebServer(ThreadingHTTPServer):
    """Gives its `replies` in turn, and repeats the last."""

    request_queue_size = 64

    def __init__(self, address):
        super().__init__(address, Handler)
        self.replies = [answer()]
        self.received = []
        self.closing = threading.Event()
        self.cut_off = threading.Event()
        self.port = self.server_address[1]
        self.url = f"http://{address[0]}:{self.port}"

    def server_bind(self):
        self.socket.bind(self.server_address)  # Without HTTPServer's reverse look-up of its own name.
        self.server_address = self.socket.getsockname()


@contextmanager
def web_server(host="127.0.0.1", port=0, tls=None):
    with WebServer((host, port)) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()


class MailServer:
    """A real SMTP server. It gives the answers in `refusals`, by address or by command, and accepts the rest."""

    def __init__(self):
        self.port = free_port()
        self.received = []
        self.offered = []
        self.refusals = {}
        self.most_recipients, self.too_many = 1000, "452 Too many recipients"
        self.controller = None

    def start(self):
        self.controller = Controller(self, "127.0.0.1", self.port, server_hostname="mail.test", ready_timeout=30)
        self.controller.start()

    def stop(self):
        if self.controller:
            self.controller.stop()
        self.controller = None

    async def handle_MAIL(self, server, session, envelope, address, options):
        if "MAIL" not in self.refusals:
            envelope.mail_from = address
        return self.refusals.get("MAIL", "250 OK")

    async def handle_RCPT(self, server, session, envelope, address, options):
        if len(envelope.rcpt_tos) >= self.most_recipients:
            return self.too_many
        if address not in self.refusals:
            envelope.rcpt_tos.append(address)
        return self.refusals.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content.replace(b"\r\n", b"\n"), policy=email.policy.default)
        message.recipients = envelope.rcpt_tos
        self.offered.append(message)
        if "DATA" not in self.refusals:
            self.received.append(message)
        return self.refusals.get("DATA", "250 OK")

    async def handle_QUIT(self, server, session, envelope):
        return self.refusals.get("QUIT", "221 Bye")
