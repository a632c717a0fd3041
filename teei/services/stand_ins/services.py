import json
from email import message_from_bytes, policy
from http import HTTPStatus
from typing import Any
from wsgiref.types import StartResponse, WSGIEnvironment

from django.utils import timezone

Answer = tuple[int, dict[str, Any]]

NOT_FOUND: Answer = (404, {"error": "This stand-in has no such route."})


class Service:
    def answer(self, method: str, path: str, body: bytes) -> Answer:
        raise NotImplementedError

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
        body = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        status, content = self.answer(environ["REQUEST_METHOD"], environ["PATH_INFO"], body)
        start_response(f"{status} {HTTPStatus(status).phrase}", [("Content-Type", "application/json")])
        return [json.dumps({"stand_in": True, **content}).encode()]


class Video(Service):
    def __init__(self, url: str) -> None:
        self.url = url
        self.rooms: set[str] = set()
        self.deleted: set[str] = set()

    def answer(self, method: str, path: str, body: bytes) -> Answer:
        match method, path.split("/")[1:]:
            case "PUT", ["rooms", name]:
                self.rooms.add(name)
                return 200, {"url": f"{self.url}{path}"}
            case "GET", ["rooms", name] if name in self.rooms:
                return 200, {"room": name, "note": "A real video service would show the call here."}
            case "DELETE", ["rooms" | "recordings" as kind, name]:
                # Nobody tells the stand-in of a recording, so it takes each to exist until it is deleted.
                exists = name in self.rooms if kind == "rooms" else f"{kind}/{name}" not in self.deleted
                if not exists:
                    return 410, {}
                self.deleted.add(f"{kind}/{name}")
                if kind == "rooms":
                    self.rooms.discard(name)
                return 200, {}
        return NOT_FOUND


class Push(Service):
    def __init__(self) -> None:
        self.messages: dict[str, dict[str, Any]] = {}

    def answer(self, method: str, path: str, body: bytes) -> Answer:
        match method, path.split("/")[1:]:
            case "PUT", ["messages", name]:
                self.messages.setdefault(name, {**json.loads(body), "at": timezone.now()})
                return 200, {}
        return NOT_FOUND


class Mail(Service):
    def __init__(self) -> None:
        # A list, so that a message that was sent twice shows twice.
        self.messages: list[dict[str, Any]] = []

    def answer(self, method: str, path: str, body: bytes) -> Answer:
        if method != "POST":
            return NOT_FOUND
        message = message_from_bytes(body, policy=policy.default)
        text = message.get_body(("plain",))
        self.messages.append(
            {
                "to": message["To"],
                "subject": message["Subject"],
                "text": text and text.get_content(),
                "at": timezone.now(),
            }
        )
        return 200, {}
