from typing import Any

from django.conf import settings
from django.core.management import call_command
from django.core.management.base import BaseCommand, CommandError

from teei.operations import demo


class Command(BaseCommand):
    help = "Adds made-up people and lessons, so that every job has work. It is safe to run again."

    def handle(self, *args: Any, **options: Any) -> None:
        if settings.ENVIRONMENT == "production":
            raise CommandError("This is production, so no demo rows were added. For a demo, set ENVIRONMENT=demo.")
        if demo.populate():  # Nobody should wait a quarter of an hour, or a day, to see a job work.
            for name in settings.CELERY_BEAT_SCHEDULE:
                self.run_once(name)
        self.stdout.write("The demo rows are in place.")

    def run_once(self, name: str) -> None:
        try:
            call_command("jobs", "run", name, "--enqueue", "--why", "The demo's first run.", stdout=self.stdout)
        except CommandError as refusal:  # Such as a group that is not armed, which is no reason to stop the rest.
            self.stdout.write(f"{name} was not queued. {refusal}")
