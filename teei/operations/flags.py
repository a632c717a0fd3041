from collections.abc import Callable
from functools import wraps

from jobs import Run
from teei.operations.models import Feature, FeatureFlag

__all__ = ["Feature", "behind", "is_on"]


def is_on(feature: Feature) -> bool:
    """Never cached: a worker lives for weeks, and a flag is turned off because something is wrong now."""
    return not FeatureFlag.objects.filter(feature=feature, on=False).exists()


def behind(feature: Feature) -> Callable[[Callable[[Run], None]], Callable[[Run], str | None]]:
    """While the flag is off the job does nothing, and its result says why."""

    def decorate(work: Callable[[Run], None]) -> Callable[[Run], str | None]:
        @wraps(work)
        def flagged(run: Run) -> str | None:
            if not is_on(feature):
                return f"Nothing was done: the {feature.value} flag is off."
            work(run)
            return None

        return flagged

    return decorate
