"""A stand-in for Sentry's cron monitors, with its limits and its arithmetic, on a clock that the test moves."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from django.utils.text import slugify

from tests.health.sentry import items, sentry_sdk

MINUTE = timedelta(minutes=1)
CHECK_INS_A_MINUTE = 6
HIGHEST = {"checkin_margin": 40_320, "max_runtime": 10_080, "failure_issue_threshold": 720}


def floor(moment):
    return moment.replace(second=0, microsecond=0)


def next_expected(config, after):
    local, schedule = after.astimezone(ZoneInfo(config["timezone"])), config["schedule"]
    if schedule["type"] == "crontab":
        return next(CronSim(schedule["value"], local)).astimezone(UTC)
    return floor(local + timedelta(**{f"{schedule['unit']}s": schedule["value"]})).astimezone(UTC)  # In wall time.


def is_valid(config):
    try:
        next_expected(config, datetime.now(UTC))
    except CronSimError:
        return False
    return all(1 <= config.get(name, 1) <= highest for name, highest in HIGHEST.items())


@dataclass
class Monitor:
    config: dict = field(default_factory=dict)
    missed_at: datetime | None = None
    #: When each open check-in times out.
    open: dict = field(default_factory=dict)
    closed: set = field(default_factory=set)


class Crons:
    """`alarms` is all that went wrong as Sentry sees it: missed, timed out, error, rate limited or invalid."""

    def __init__(self, server):
        self.server = server
        self.monitors, self.alarms, self.statuses = {}, [], []
        self._received = Counter()

    def take(self, now):
        """What the SDK has sent since the last call arrives now."""
        sentry_sdk.flush(30)
        self._look_at_the_clock(floor(now))
        for check_in in items(self.server, "check_in"):
            self._check_in(check_in, now)
        self.server.received.clear()

    def _look_at_the_clock(self, tick):
        for monitor in self.monitors.values():
            if monitor.missed_at and monitor.missed_at <= tick:
                self.alarms.append("missed")
                monitor.missed_at = None
            for id in [id for id, timeout in monitor.open.items() if timeout <= tick]:
                self.alarms.append("timed out")
                del monitor.open[id]
                monitor.closed.add(id)

    def _check_in(self, check_in, now):
        slug = slugify(check_in["monitor_slug"][:50]).strip("-")
        id, status, config = check_in["check_in_id"], check_in["status"], check_in.get("monitor_config")
        self._received[slug, floor(now)] += 1
        if self._received[slug, floor(now)] > CHECK_INS_A_MINUTE:
            return self.alarms.append("rate limited")
        if (config and not is_valid(config)) or not 0 <= (check_in.get("duration") or 0) * 1000 < 2**31:
            return self.alarms.append("invalid")
        if config:
            self.monitors.setdefault(slug, Monitor()).config.update(config)
        if not (monitor := self.monitors.get(slug)) or id in monitor.closed:
            return None
        self.statuses.append(status)
        monitor.missed_at = next_expected(monitor.config, now) + monitor.config.get("checkin_margin", 1) * MINUTE
        if status == "in_progress":
            monitor.open[id] = floor(now) + monitor.config.get("max_runtime", 30) * MINUTE
            return None
        monitor.open.pop(id, None)
        monitor.closed.add(id)
        return self.alarms.append("error") if status == "error" else None
