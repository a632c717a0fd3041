"""A stock beat beside an owner doubles nothing, though before Celery 5.7 its ticks do not say what they are."""

import pytest
from celery import beat, current_app, signals
from django.db.models import Sum

from teei.jobs.compat import ticks
from teei.jobs.models import Marker
from teei.jobs.worker import hooks
from tests.club import tasks
from tests.club.models import Note
from tests.support.engine import SimulatedBeat, entry

pytestmark = pytest.mark.versions
NAMED = {"periodic_task_name": "p"}
before_celery_5_7 = pytest.mark.skipif(ticks.CELERY_MARKS_THEM, reason="This Celery marks its ticks.")


@pytest.fixture
def after_one_slot(worker):
    """Starts an owner, and returns a function that gives the effects and the dropped ticks since its first slot."""

    def start(task):
        SimulatedBeat({"p": entry(3600, task)}).tick("2026-03-02 14:00").tick("2026-03-02 15:00")
        worker.drain()
        return since

    def since():
        worker.drain()
        return Note.objects.count() - 1, Marker.objects.aggregate(all=Sum("strays"))["all"]

    return start


@pytest.mark.parametrize("task", [tasks.plain, tasks.note])
@pytest.mark.parametrize("guarded", [True, pytest.param(False, marks=before_celery_5_7)])
def test_a_tick_of_celerys_own_scheduler_is_dropped(after_one_slot, task, guarded):
    since = after_one_slot(task)
    service = beat.Service(current_app, scheduler_cls=beat.Scheduler)
    vars(service)["scheduler"] = beat.Scheduler(current_app, lazy=True)
    if guarded:
        signals.beat_init.send(sender=service)
    stock = beat.ScheduleEntry("p", task.name, schedule=3600, app=current_app)
    service.scheduler.apply_async(stock, advance=False)
    assert (since(), stock.options) == ((0, 1) if guarded else (1, 0), {})


@pytest.mark.parametrize("task", [tasks.plain, tasks.note])
def test_what_the_stock_admin_sends_by_hand_is_run(after_one_slot, task):
    since = after_one_slot(task)
    task.apply_async(headers=dict(NAMED))
    assert since() == (1, 0)


@before_celery_5_7
def test_a_tick_of_a_database_scheduler_without_our_apps_is_dropped(after_one_slot, request):
    since = after_one_slot(tasks.plain)
    signals.before_task_publish.disconnect(hooks.mark_outgoing)
    request.addfinalizer(lambda: signals.before_task_publish.connect(hooks.mark_outgoing))
    tasks.plain.apply_async(headers=dict(NAMED))
    assert since() == (0, 1)
