"""What to tell someone who types an interval, as other schedulers take it, where a cron line belongs."""

import re

ASKS = re.compile(r"(?:@ ?every|every|rate)\b[ (]*(.*?)\)?")
PART = re.compile(r"([0-9]{0,9}) ?(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?)(?![a-z]) ?")
SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
INTERVAL = "leave the line empty and choose an interval"


def what_to_write(line: str) -> str | None:
    """None unless the line, which is tidy, is like `@every 5m`."""
    if not (asked := ASKS.fullmatch(line)):
        return None
    if PART.sub("", asked[1]):
        return f"Write five fields, such as '0 9 * * mon' for Mondays at 09:00, or {INTERVAL}."
    seconds = sum(int(count or 1) * SECONDS[unit[0]] for count, unit in PART.findall(asked[1]))
    if same := _as_cron(seconds):
        return f"Write {same!r}, or {INTERVAL}."
    return f"No cron line repeats at that pace, so {INTERVAL}."


def _as_cron(seconds: int) -> str | None:
    """Only a step that divides its hour or its day keeps an even pace."""
    if seconds == SECONDS["d"]:
        return "0 0 * * *"
    for unit, whole, line in ((SECONDS["h"], 24, "0 {} * * *"), (SECONDS["m"], 60, "{} * * * *")):
        step, rest = divmod(seconds, unit)
        if step and not rest and whole % step == 0:
            return line.format("*" if step == 1 else f"*/{step}")
    return None
