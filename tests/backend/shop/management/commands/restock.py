"""Nothing imports this module but the command itself."""

from django.core.management import BaseCommand
from django.tasks import task


@task
async def restock(shelf):
    return f"{shelf} is full"


class Command(BaseCommand):
    def handle(self, **_):
        self.stdout.write(restock.enqueue("top").id)
