from collections.abc import Callable
from functools import wraps

from teei.jobs import Run
from teei.operations.models import Feature, FeatureFlag

__all__ = ["Feature", "behind", "is_on", "report_off"]


def is_on(feature: Feature) -> bool:
    """Never cached: a worker lives for weeks, and a flag is turned off because something is wrong now."""
    return not FeatureFlag.objects.filter(feature=feature, on=False).exists()


def report_off(run: Run, feature: Feature, consequence: str = "Nothing was done") -> str:
    """A run that did not do its work must not pass for one that did, so it is degraded, and every list says why."""
    reason = f"{consequence}: the {feature.value} flag is off."
    run.degrade(reason)
    return reason


def behind(feature: Feature) -> Callable[[Callable[[Run], None]], Callable[[Run], str | None]]:
    """While the flag is off the job does nothing, and says why."""

    def decorate(work: Callable[[Run], None]) -> Callable[[Run], str | None]:
        @wraps(work)
        def flagged(run: Run) -> str | None:
            if not is_on(feature):
                return report_off(run, feature)
            work(run)
            return None

        return flagged

    return decorate
