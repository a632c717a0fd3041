from typing import Any

from django.conf import settings
from django.core.management.base import BaseCommand, CommandError

from teei.operations import demo


class Command(BaseCommand):
    help = "Adds made-up people and lessons, so that every job has work. It is safe to run again."

    def handle(self, *args: Any, **options: Any) -> None:
        if settings.ENVIRONMENT == "production":
            raise CommandError("This is production, so no demo rows were added. For a demo, set ENVIRONMENT=demo.")
        demo.populate()
        self.stdout.write("The demo rows are in place.")
