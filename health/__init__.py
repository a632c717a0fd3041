"""Says whether each job runs as it should, and if not, why."""

from typing import Any

from teei import short_names

__all__ = ["report"]


def report() -> dict[str, Any]:
    """What `manage.py health --json` prints, as a dict. A database that is down gives a critical report."""
    from teei.health.checkup import checkup  # It needs models, and Django imports this package before them.

    return checkup().as_dict()


if __name__ == "health":  # In a checkout, where this folder is at the top and teei/health is a link to it.
    short_names.give(__name__)
