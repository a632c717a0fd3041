"""A TCP proxy on loopback whose connections can go silent without closing, as behind a failed switch or a NAT.

    with Link(postgres.port) as link:
        worker = ...link.route(postgres.url)...
        link.strand()            # What is open stays silent for good. New connections pass.
        with link.silent():      # Nothing passes, old or new, until the block ends. Then all carry on.
            ...

A proxy that merely stops reading is not silent: its kernel still acknowledges data and answers keepalives. So the
proxy's own sockets are also told to drop every packet. `acknowledging=True` leaves that out, as with a proxy or a
server that hangs, which only a timeout of the application can notice. Off Linux there is only that kind.
"""

import ctypes
import socket
import struct
import sys
import threading
import time
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from teei.stack.ports import LOOPBACK, free_port

SO_ATTACH_FILTER, SO_DETACH_FILTER = 26, 27
#: A socket filter of one instruction: keep 0 bytes of the packet.
_KEEP_NOTHING = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0))
_FILTER = struct.pack("HP", 1, ctypes.addressof(_KEEP_NOTHING))
#: An end may delay its acknowledgement by 40 ms. If that were dropped, we would send again, which is a sign of life.
_ACKNOWLEDGED = 0.06


def _deafen(end):
    if sys.platform == "linux" and end.fileno() >= 0:
        end.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, _FILTER)


def _undeafen(end):
    if sys.platform == "linux":
        with suppress(OSError):  # It had no filter, or has been closed.
            end.setsockopt(socket.SOL_SOCKET, SO_DETACH_FILTER, 0)


class _Connection:
    def __init__(self, client, server):
        self.ends = (client, server)
        self.passing = threading.Event()
        self.stranded = False

    def carry(self, source, sink):
        """One direction. Silence holds back a close too."""
        with suppress(OSError):
            while data := source.recv(65536):
                self.passing.wait()
                sink.sendall(data)
        self.passing.wait()
        self.cut()

    def cut(self):
        for end in self.ends:
            _undeafen(end)
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        self.passing.set()


class Link:
    def __init__(self, target):
        #: The port that new connections lead to. Change it to follow a failover.
        self.target = target
        self.port = free_port()
        self._connections = set()
        self._lock = threading.Lock()
        self._silent = False

    def __enter__(self):
        self._listener = socket.create_server((LOOPBACK, self.port), backlog=512)
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *exception):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def route(self, url):
        """The same URL, through this link."""
        parts = urlsplit(url)
        return parts._replace(netloc=f"{parts.netloc.rpartition(':')[0]}:{self.port}").geturl()

    def client_ports(self):
        """The ports from which the server sees this link's connections come."""
        with self._lock:
            return [connection.ends[1].getsockname()[1] for connection in self._connections]

    def strand(self, acknowledging=False):
        """Every open connection goes silent for good, and new ones pass. Returns a function that closes them."""
        with self._lock:
            stranded = list(self._connections)
            for connection in stranded:
                connection.stranded = True
            self._hush(stranded, acknowledging)
        return lambda: [connection.cut() for connection in stranded]

    @contextmanager
    def silent(self, acknowledging=False):
        """Nothing passes and nothing new is answered. Afterwards, each connection that was not given up carries on."""
        with self._lock:
            self._silent = True
            if not acknowledging:
                _deafen(self._listener)
            self._hush(self._connections, acknowledging)
        try:
            yield
        finally:
            with self._lock:
                self._silent = False
                _undeafen(self._listener)
                for connection in self._connections:
                    if not connection.stranded:
                        for end in connection.ends:
                            _undeafen(end)
                        connection.passing.set()

    def cut(self):
        """Close every open connection, silent or not."""
        with self._lock:
            for connection in self._connections:
                connection.cut()

    def _hush(self, connections, acknowledging):
        for connection in connections:
            connection.passing.clear()
        if not acknowledging:
            time.sleep(_ACKNOWLEDGED)
            for connection in connections:
                for end in connection.ends:
                    _deafen(end)

    def _accept(self):
        with suppress(OSError):  # The link is closed.
            while True:
                threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, client):
        with client, socket.socket() as server:
            if server.connect_ex((LOOPBACK, self.target)):
                return  # The server is down, and the client finds its connection closed.
            connection = _Connection(client, server)
            for end in connection.ends:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with self._lock:
                self._connections.add(connection)
                if not self._silent:
                    _undeafen(client)  # It may have inherited the listener's filter.
                    connection.passing.set()
            answers = threading.Thread(target=connection.carry, args=(server, client), daemon=True)
            answers.start()
            connection.carry(client, server)
            answers.join()
            with self._lock:
                self._connections.remove(connection)
