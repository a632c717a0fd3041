from datetime import datetime

from teei.jobs.timetable import parse


def cron(line, zone="UTC"):
    return parse({"kind": "cron", "line": line, "zone": zone})


def at(text):
    """An instant, in UTC unless it says otherwise."""
    return datetime.fromisoformat(text if "+" in text else f"{text}+00:00")
