"""Says whether each job runs as it should, and if not, why."""

from typing import Any

__all__ = ["report"]


def report() -> dict[str, Any]:
    """What `manage.py health --json` prints, as a dict. A database that is down gives a critical report."""
    from health.checkup import checkup  # It needs models, and Django imports this package before they are ready.

    return checkup().as_dict()
