from datetime import datetime
from uuid import UUID

from teei.services.client import Client


class Video(Client):
    """We choose each name, so a call that is repeated after a crash changes nothing."""

    prefix = "VIDEO"

    def create_room(self, name: UUID, closes_at: datetime) -> str:
        """Returns the address that people join."""
        reply = self.request("PUT", f"rooms/{name}", {"closes_at": closes_at.isoformat()})
        if not reply.ok:
            raise ConnectionError(f"The room was not created: {reply}.")
        match reply.json():
            case {"url": str(url)} if url.startswith(("https://", "http://")):
                return url
        raise ConnectionError(f"{reply}, but gave no address for the room. Check VIDEO_URL.")

    def delete_room(self, name: UUID) -> None:
        self._delete(f"rooms/{name}")

    def delete_recording(self, room_name: UUID) -> None:
        self._delete(f"recordings/{room_name}")

    def _delete(self, path: str) -> None:
        reply = self.request("DELETE", path)
        # 410 says that it is gone already. A mistyped VIDEO_URL answers 404, which must not count as deleted.
        if not reply.ok and reply.status != 410:
            raise ConnectionError(f"{path} was not deleted: {reply}.")
