"""Slot arithmetic. Pure: no models and no clock, and every slot is in UTC."""

from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache
from typing import Any

from .base import BadSchedule, Span, Timetable
from .cron import Cron
from .cronline import CronLine, cron_fields
from .simple import Clocked, Interval, Polled
from .solar import Solar
from .zones import find_zone

__all__ = ["BadSchedule", "Span", "Timetable", "cron_fields", "parse"]


def parse(timing: Mapping[str, Any]) -> Timetable:
    """The timetable that a stored timing describes. Raises BadSchedule if it is unreadable or can never fire."""
    try:
        return _build(**timing)
    except BadSchedule:
        raise
    except KeyError as error:
        raise BadSchedule(f"This {timing['kind']} schedule has no {error.args[0]}.") from error
    except (TypeError, ValueError, OverflowError) as error:
        raise BadSchedule(f"The schedule {timing!r} cannot be read: {error}.") from error


@lru_cache(maxsize=65_536)
def _build(kind: str, zone: str = "UTC", **parts: Any) -> Timetable:
    where = find_zone(str(zone))
    match kind:
        case "cron":
            return Cron(CronLine.read(str(parts["line"])), where)
        case "interval":
            return Interval(float(parts["seconds"]), _instant(parts["anchor"]), where)
        case "solar":
            return Solar(parts["event"], float(parts["latitude"]), float(parts["longitude"]), where)
        case "clocked":
            return Clocked(_instant(parts["at"]), where)
        case "polled":
            return Polled(parts["class"], where)
    raise BadSchedule(f"{kind!r} is not a kind of schedule. Use cron, interval, solar, clocked or polled.")


def _instant(text: str) -> datetime:
    instant = datetime.fromisoformat(text)
    if instant.tzinfo is None:
        raise BadSchedule(f"The time {text} has no UTC offset. Give an aware datetime.")
    return instant
