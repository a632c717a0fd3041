"""A day's load, laid out as hours by five minutes."""

from datetime import date, datetime, time, timedelta
from math import ceil
from typing import Any

from django import forms
from django.core.validators import MaxValueValidator, MinValueValidator
from django.http import QueryDict
from django.utils import timezone

from teei.jobs import db
from teei.jobs.reports.plan.load import MINUTE, Load
from teei.jobs.reports.tasks import statuses

CELL, SHADES, LISTED = 5, 4, 20


class Choice(forms.Form):
    day = forms.DateField(
        required=False,
        widget=forms.DateInput({"type": "date"}, "%Y-%m-%d"),
        validators=[MinValueValidator(date(1970, 1, 2)), MaxValueValidator(date(2998, 12, 31))],
    )
    #: Counted from midnight in real time, so that the two passes of a repeated hour differ.
    hour = forms.IntegerField(required=False, min_value=0, max_value=26)


def page(query: QueryDict) -> dict[str, Any]:
    choice, now = Choice(query), db.now()
    choice.is_valid()
    day = choice.cleaned_data.get("day") or timezone.localdate(now)
    start, end = (timezone.make_aware(datetime.combine(day + timedelta(days), time())) for days in (0, 1))
    load = Load(statuses(now), start, end)
    minutes, collisions = load.per_minute(), load.collisions()
    cells = [sum(minutes[first : first + CELL]) for first in range(0, len(minutes), CELL)]
    quiet, peak, per_hour = min(cells, default=0), max(cells, default=0), 60 // CELL
    hours = [
        {
            "start": timezone.localtime(load.start + first * CELL * MINUTE),
            "cells": [(count, _shade(count, quiet, peak)) for count in cells[first : first + per_hour]],
        }
        for first in range(0, len(cells), per_hour)
    ]
    context = {
        "day": day,
        "errors": choice.errors.get("day"),
        "previous": day - timedelta(days=1),
        "next": day + timedelta(days=1),
        "zone": timezone.get_current_timezone_name(),
        "clock_changes": start.utcoffset() != end.utcoffset(),
        "columns": range(0, 60, CELL),
        "hours": hours,
        "total": sum(cells),
        "quiet": quiet,
        "peak": peak,
        "digits": min(max(len(str(peak)), 2), 4),
        "busiest": _busiest(load, minutes),
        "collisions": collisions[:LISTED],
        "more_collisions": max(len(collisions) - LISTED, 0),
        "every_minute": load.every_minute(),
    }
    if (hour := choice.cleaned_data.get("hour")) is not None and hour < len(hours):
        tasks = load.tasks_in(range(hour * 60, hour * 60 + 60))
        context["chosen"] = {"start": hours[hour]["start"], "tasks": tasks.most_common(100), "count": len(tasks)}
    return context


def _busiest(load: Load, minutes: list[int]) -> dict[str, Any] | None:
    """The first of the minutes with the most slots."""
    if not (most := max(minutes, default=0)):
        return None
    first = minutes.index(most)
    return {
        "at": timezone.localtime(load.start + first * MINUTE),
        "hour": first // 60,
        "slots": most,
        "ties": minutes.count(most) - 1,
        "names": [name for name, _ in load.tasks_in(range(first, first + 1)).most_common()],
    }


def _shade(count: int, quiet: int, peak: int) -> int:
    """Scaled from the quietest cell, so that one task that fires every second does not hide the peaks."""
    if count == quiet:
        return min(count, 1)
    return 1 + ceil((SHADES - 1) * (count - quiet) / (peak - quiet))
