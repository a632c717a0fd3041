from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from importlib.util import find_spec
from zoneinfo import ZoneInfo

from .base import BadSchedule, Timetable

# The sun's altitude in degrees at each of Celery's events, and whether it is rising.
EVENTS = {
    "dawn_astronomical": ("-18", True),
    "dawn_nautical": ("-12", True),
    "dawn_civil": ("-6", True),
    "sunrise": ("-0:34", True),
    "solar_noon": ("0", False),
    "sunset": ("-0:34", False),
    "dusk_civil": ("-6", False),
    "dusk_nautical": ("-12", False),
    "dusk_astronomical": ("-18", False),
}
SEARCH_DAYS = 370  # What the sun does not do within a year, it never does.


class Solar(Timetable):
    def __init__(self, event: str, latitude: float, longitude: float, zone: ZoneInfo) -> None:
        if find_spec("ephem") is None:
            raise BadSchedule("A solar schedule needs a package, in beat and in the site: `pip install ephem`.")
        if event not in EVENTS:
            raise BadSchedule(f"{event!r} is not a solar event. Use one of {', '.join(EVENTS)}.")
        if not (abs(latitude) <= 90 and abs(longitude) <= 180):
            raise BadSchedule(f"{latitude}, {longitude} is not a latitude (-90 to 90) and a longitude (-180 to 180).")
        self.event, self.latitude, self.longitude, self.zone = event, latitude, longitude, zone

    def after(self, instant: datetime) -> datetime | None:
        return next((slot for slot in self._slots(instant, 1) if slot > instant), None)

    def before(self, instant: datetime) -> datetime | None:
        return next((slot for slot in self._slots(instant, -1) if slot < instant), None)

    def words(self) -> str:
        event = " ".join(self.event.split("_")[:: 1 if self.event == "solar_noon" else -1])
        return f"At {event}, at latitude {self.latitude:g} and longitude {self.longitude:g}"

    def _slots(self, near: datetime, step: int) -> Iterator[datetime]:
        today = near.astimezone(UTC).toordinal()
        for days in range(-2, SEARCH_DAYS):
            if slot := _event_on(today + days * step, self.event, self.latitude, self.longitude):
                yield slot


@lru_cache(maxsize=16_384)
def _event_on(ordinal: int, event: str, latitude: float, longitude: float) -> datetime | None:
    """ephem's answer shifts with where its search starts, so each day's search starts from that day's noon."""
    import ephem

    place, sun = ephem.Observer(), ephem.Sun()
    place.lat, place.lon, place.elevation, place.pressure = str(latitude), str(longitude), 0, 0
    place.horizon, rising = EVENTS[event]
    moment = noon = place.next_transit(sun, start=datetime.fromordinal(ordinal) - timedelta(hours=longitude / 15))
    if event != "solar_noon":
        search = place.previous_rising if rising else place.next_setting
        try:
            moment = search(sun, start=noon, use_center=event not in ("sunrise", "sunset"))
        except ephem.CircumpolarError:
            return None
    if abs(moment - noon) > 0.51:  # In days: this one belongs to a neighbouring noon.
        return None
    return moment.datetime().replace(microsecond=0, tzinfo=UTC)
