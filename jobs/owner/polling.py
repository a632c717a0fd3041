"""Custom schedule classes, which decide by their own `is_due`. Each is asked from its own thread, as it may be slow."""

import threading
from datetime import datetime
from queue import SimpleQueue
from typing import Any

from django.db import connections

from teei.jobs import timetable
from teei.jobs.models import Cursor
from teei.jobs.owner import firing, rows
from teei.jobs.owner.entries import Table
from teei.jobs.text import summary

SHORTEST_WAIT, LONGEST_WAIT = 0.1, 60
FAILED = "Its schedule's is_due() raised "


class Poller(threading.Thread):
    def __init__(self, cursor: Cursor, schedule: Any, news: "SimpleQueue[tuple[Poller, bool, str]]") -> None:
        super().__init__(name=f"teei-poll-{cursor.pk}", daemon=True)
        self.cursor_id = cursor.pk
        self.last_run_at = cursor.last_slot or cursor.since
        self.heard, self.stopped = threading.Event(), threading.Event()
        self._schedule, self._news, self._problem = schedule, news, cursor.problem

    def run(self) -> None:
        while not self.stopped.is_set():
            due, wait, problem = self._ask()
            if due or problem != self._problem:
                self._problem = problem
                self.heard.clear()
                self._news.put((self, due, problem))
                self.heard.wait(LONGEST_WAIT)
            self.stopped.wait(min(max(wait, SHORTEST_WAIT), LONGEST_WAIT))

    def _ask(self) -> tuple[bool, float, str]:
        try:
            due, wait = self._schedule.is_due(self.last_run_at)
            return bool(due), float(LONGEST_WAIT if wait is None else wait), ""
        except Exception as error:
            return False, 5, FAILED + summary(error)
        finally:
            connections.close_all()


class Pollers:
    def __init__(self, table: Table) -> None:
        self._schedules = table.custom
        self._pollers: dict[int, Poller] = {}
        self._news: SimpleQueue[tuple[Poller, bool, str]] = SimpleQueue()

    @property
    def have_news(self) -> bool:
        return not self._news.empty()

    def follow(self) -> None:
        """Keep one thread for each enabled periodic task that has such a schedule."""
        if not self._schedules:
            return
        wanted = Cursor.objects.filter(
            timing__kind="polled", enabled=True, pin__name__in=list(self._schedules)
        ).in_bulk()
        for pk in self._pollers.keys() - wanted.keys():
            self._pollers.pop(pk).stopped.set()
        for pk in wanted.keys() - self._pollers.keys():
            self._pollers[pk] = Poller(wanted[pk], self._schedules[(wanted[pk].pin or {})["name"]], self._news)
            self._pollers[pk].start()

    def deliver(self, now: datetime) -> None:
        """Call inside the owner's transaction. A schedule that says it is due has its slot now."""
        while self.have_news:
            poller, due, problem = self._news.get()
            cursor = Cursor.objects.get(pk=poller.cursor_id)
            if not cursor.problem or cursor.problem.startswith(FAILED):
                Cursor.objects.filter(pk=cursor.pk).update(problem=problem)
                if due and cursor.enabled:
                    firing.fire([cursor.pk], now, timetable.parse({"kind": "clocked", "at": rows.instant(now)}))
            if due:
                poller.last_run_at = now
            poller.heard.set()

    def stop(self) -> None:
        for poller in self._pollers.values():
            poller.stopped.set()
