"""Time zones: finding one by name, and finding its clock changes."""

import re
from bisect import bisect_left
from datetime import datetime
from difflib import get_close_matches
from functools import cache, lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from .base import BadSchedule

DAY = 86_400
OFFSET = re.compile(r"(?:utc|gmt)?_?([+-])_?([0-9]{1,2})(?:[:.]?([0-9]{1,2}))?")
#: Abbreviations that are no zone's name. By spelling alone, the nearest to CEST would be EST.
ABBREVIATED = {
    abbreviation: zone
    for zone, abbreviations in {
        "America/Los_Angeles": "pt pst pdt pacific",
        "America/Denver": "mt mdt mountain",
        "America/Chicago": "ct cst cdt central",
        "America/New_York": "et edt eastern",
        "Europe/London": "bst",
        "Europe/Lisbon": "west",
        "Europe/Berlin": "cest",
        "Europe/Athens": "eest",
        "Asia/Kolkata": "ist",
        "Asia/Tokyo": "jst",
        "Australia/Sydney": "aest aedt",
        "UTC": "z",
    }.items()
    for abbreviation in abbreviations.split()
}


@lru_cache(maxsize=1024)
def find_zone(name: str) -> ZoneInfo:
    """A zone by its IANA name, in any case and with spaces for underscores."""
    wanted = "_".join(name.lower().split())
    if wanted in zone_names():
        return ZoneInfo(zone_names()[wanted])
    raise BadSchedule(f"{name[:64]!r} is not a time zone. {_advice(wanted)}")


def _advice(wanted: str) -> str:
    if offset := OFFSET.fullmatch(wanted):
        sign, hours, minutes = offset[1], int(offset[2]), int(offset[3] or 0)
        place = "It is an offset. Name a place, such as Europe/Berlin, to follow its clock changes"
        fixed = zone_names().get(f"etc/gmt{'-' if sign == '+' else '+'}{hours}")
        if minutes or not fixed:
            return f"{place}."
        return f"{place}, or write {fixed} to stay at UTC{sign}{hours}: those names have the opposite sign."
    cities = {key.rpartition("/")[2]: zone for key, zone in sorted(zone_names().items())}
    known = cities | ABBREVIATED | zone_names()
    # A slip changes a word's length by a letter at most: "backup" was not meant for Baku.
    near = [name for name in known if "/" in wanted or abs(len(name) - len(wanted)) <= 1]
    close = get_close_matches(wanted[:64], near, n=1, cutoff=0.75)
    return f"Did you mean {known[close[0]]}?" if close else "Use a name such as Europe/Berlin or UTC."


@cache
def zone_names() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones() - {"localtime", "Factory"}}


class Offsets(NamedTuple):
    """A zone's UTC offset around one day, in seconds: `old` until the instant `change`, `new` from then on."""

    old: int
    new: int
    change: int


@lru_cache(maxsize=16_384)
def offsets_around(zone: ZoneInfo, midnight: int) -> Offsets:
    """The offsets from a day before a wall-clock day to a day after it. No zone changes twice in that time."""

    def offset(instant: int) -> int:
        ahead = datetime.fromtimestamp(instant, zone).utcoffset()
        return int(ahead.total_seconds()) if ahead else 0

    seconds = range(midnight - DAY, midnight + 2 * DAY)
    old, new = offset(seconds[0]), offset(seconds[-1])
    if old == new:
        return Offsets(old, new, 0)
    return Offsets(old, new, seconds[bisect_left(seconds, True, key=lambda instant: offset(instant) == new)])
