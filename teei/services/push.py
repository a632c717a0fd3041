from uuid import UUID

from teei.services.client import Client


class DeviceGone(ConnectionError):
    """The app was removed from the device, so trying again cannot help."""


class Push(Client):
    prefix = "PUSH"

    def send(self, name: UUID, device: str, text: str) -> None:
        """The service shows each name once, however often it is sent."""
        reply = self.request("PUT", f"messages/{name}", {"device": device, "text": text})
        if reply.status == 410:
            raise DeviceGone("The device is no longer registered.")
        if not reply.ok:
            raise ConnectionError(f"{reply}.")
