from datetime import datetime, timedelta
from typing import Any, TypeVar

from teei.common.people import Person

P = TypeVar("P", bound=Person)

ZONES = ["Europe/Oslo", "Europe/Kyiv", "Europe/London", "America/New_York"]


def people(model: type[P], count: int) -> list[P]:
    noun = model._meta.model_name
    return [
        model._default_manager.get_or_create(
            email=f"{noun}{n}@demo.invalid", defaults={"name": f"Demo {noun} {n}", "time_zone": ZONES[n % len(ZONES)]}
        )[0]
        for n in range(1, count + 1)
    ]


def quarter_hours(now: datetime) -> list[datetime]:
    """From an hour and a half ago to six hours ahead."""
    start = now.replace(minute=now.minute // 15 * 15)
    return [start + timedelta(minutes=15 * n) for n in range(-6, 25)]


def attendance(starts_at: datetime, guest_came: bool = True) -> dict[str, Any]:
    return {
        "room_url": "https://video.demo.invalid/room",
        "host_told_in_time": True,
        "guest_told_in_time": True,
        "host_joined_at": starts_at,
        "guest_joined_at": starts_at if guest_came else None,
    }
