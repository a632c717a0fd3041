from argparse import ArgumentParser
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.core.management.base import BaseCommand, CommandError

from teei.services.stand_ins.server import StandIns


class Command(BaseCommand):
    help = "Serves stand-ins for mail, video, push, Evenhall and the probed servers, at STAND_INS_URL."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")

    def handle(self, *args: Any, host: str, **options: Any) -> None:
        url = settings.STAND_INS_URL
        if not url:
            raise CommandError("STAND_INS_URL is not set. Set it to an address such as http://127.0.0.1:8025.")
        try:
            server = StandIns(host, urlsplit(url).port or 80, url)
        except (OSError, ValueError) as error:
            raise CommandError(f"Cannot listen for {url}: {error}. Put a free port in STAND_INS_URL.") from error
        self.stdout.write(f"Stand-ins at {url}. Nothing sent to them goes any further.")
        with server, suppress(KeyboardInterrupt):
            server.serve_forever()
