import random
from collections import Counter
from datetime import timedelta

import pytest
from celery.schedules import crontab
from django_celery_beat.models import PeriodicTask

from teei.jobs.models import Cursor
from teei.jobs.reports.plan.load import MINUTE, Load
from teei.jobs.reports.tasks import statuses
from tests.jobs.admin.helpers import entry, pin
from tests.support.engine import at


@pytest.mark.django_db
def test_counting_alike_tasks_once_gives_what_counting_each_slot_gives():
    rng, start, end = random.Random(3), at("2026-03-02 06:00"), at("2026-03-02 09:00")
    schedules = [7, 10, 45, 60, 90, 300, 3600, crontab("*/10"), crontab(0, 7)]
    pin("2026-03-01 00:00", **{f"task {n}": entry(rng.choice(schedules), args=[n]) for n in range(60)})
    for cursor in Cursor.objects.filter(timing__kind="interval"):
        cursor.timing["anchor"] = (start - timedelta(seconds=rng.randrange(200))).isoformat()
        cursor.save()
    PeriodicTask.objects.filter(name__endswith="1").update(enabled=False)
    PeriodicTask.objects.filter(name__endswith="2").update(expires=at("2026-03-02 07:00:20"))

    tasks = statuses(start)
    slots = [
        (task.name, (slot - start) // MINUTE)
        for task in tasks
        for slot in task.timetable.between(start - MINUTE, end)
        if task.cursor.enabled and start <= slot < (task.cursor.ends_at or end)
    ]
    load, expected = Load(tasks, start, end), Counter(minute for _, minute in slots)
    assert load.per_minute() == [expected[minute] for minute in range(180)]
    assert load.tasks_in(range(60, 65)) == Counter(name for name, minute in slots if 60 <= minute < 65)
