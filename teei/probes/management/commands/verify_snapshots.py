from collections.abc import Iterator
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from teei.probes.models import Snapshot


class Command(BaseCommand):
    help = "Check the signature of every probe snapshot. Exits 1 if any does not match."

    def handle(self, *args: Any, **options: Any) -> None:
        checked = bad = 0
        for snapshot in every_snapshot():
            checked += 1
            if not snapshot.is_genuine():
                bad += 1
                self.stdout.write(f"Snapshot {snapshot.pk} ({snapshot}) does not match its signature.")
        if bad:
            raise CommandError(
                f"{bad} of {checked} snapshots were changed, or signed with a key that is not in PROBES_SIGNING_KEYS."
            )
        self.stdout.write(f"Snapshots checked: {checked}. Every signature matches." if checked else "No snapshots yet.")


def every_snapshot() -> Iterator[Snapshot]:
    """In pages, because `iterator()` loads the whole table when server-side cursors are off."""
    snapshots, last = Snapshot.objects.select_related("server").order_by("pk"), 0
    while page := list(snapshots.filter(pk__gt=last)[:2000]):
        yield from page
        last = page[-1].pk
