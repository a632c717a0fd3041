"""The owner works in batches, yet one broken row never stops the rest."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from django.db import OperationalError

from teei.jobs import db

T = TypeVar("T")


def together_or_alone(
    items: Sequence[T], work: Callable[[Sequence[T]], None], give_up: Callable[[T, Exception], None]
) -> None:
    """Do the work for all at once. If that fails, roll it back and halve the batch until the culprits stand alone."""
    if not items:
        return
    try:
        with db.atomic():
            work(items)
    except Exception as error:
        if isinstance(error, OperationalError) or db.is_outage(error):  # A lock or a timeout is no row's fault either.
            raise
        if len(items) == 1:
            give_up(items[0], error)
        else:
            together_or_alone(items[: len(items) // 2], work, give_up)
            together_or_alone(items[len(items) // 2 :], work, give_up)
