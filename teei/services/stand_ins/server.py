from socketserver import ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment
from wsgiref.util import shift_path_info

from django.template.loader import render_to_string

from teei.evenhall import standin as evenhall
from teei.probes import standin as probes
from teei.services.stand_ins.services import Mail, Push, Video


class QuietHandler(WSGIRequestHandler):
    def log_message(self, format: str, *args: Any) -> None:
        """The page is the log. A line for each request would drown the jobs' own output."""


class StandIns(ThreadingMixIn, WSGIServer):
    """Each service under its own prefix, and at `/` a page of what they have received."""

    daemon_threads = True
    request_queue_size = 64  # A probe round connects 30 times at once.

    def __init__(self, host: str = "127.0.0.1", port: int = 0, url: str = "") -> None:
        super().__init__((host, port), QuietHandler)
        self.url = url or f"http://{host}:{self.server_port}"
        self.video, self.push, self.mail = Video(f"{self.url}/video"), Push(), Mail()
        self.services: dict[str | None, WSGIApplication] = {
            "": self.page,
            "video": self.video,
            "push": self.push,
            "mail": self.mail,
            "evenhall": evenhall.application,
            "probes": probes.application,
        }
        self.set_app(self.route)

    def route(self, environ: WSGIEnvironment, start_response: StartResponse) -> Any:
        if service := self.services.get(shift_path_info(environ)):
            return service(environ, start_response)
        start_response("404 Not Found", [("Content-Type", "text/plain")])
        return [b"No stand-in lives here."]

    def page(self, environ: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
        received = {
            "emails": self.mail.messages[::-1],
            "pushes": [*self.push.messages.values()][::-1],
            "rooms": len(self.video.rooms),
            "deleted": len(self.video.deleted),
        }
        start_response("200 OK", [("Content-Type", "text/html; charset=utf-8")])
        return [render_to_string("stand_ins.html", received).encode()]
