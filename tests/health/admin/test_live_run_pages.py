from datetime import timedelta

import pytest
from django_celery_beat.models import PeriodicTask

from teei.jobs import db, operations
from teei.jobs.models import Ticket
from tests.health.admin import jobs
from tests.health.admin.helpers import claim, url, words
from tests.support import driver
from tests.support.engine import SimulatedBeat, entry


def test_a_runs_page_says_what_it_waits_for(mixed, admin_client):
    task = PeriodicTask.objects.get(name="a-fine")
    first, second = (operations.run_now(task, who="ada") for _ in range(2))
    ticket, now = Ticket.objects.filter(pk=second), db.now()

    def page(**columns):
        ticket.update(**columns)
        return words(admin_client.get(url("run_change", second)))

    claim(first)
    assert "waits for another run of its periodic task" in page(sent_at=None)
    assert "waits for its turn to be sent" in page(exclusive=False)
    assert "on queue celery. No worker has claimed its message" in page(sent_at=now)
    unsendable = page(send_error="<b>KeyError</b> {0}", queue="")
    assert "tried again until it can: <b>KeyError</b> {0}" in unsendable
    assert "on queue" not in unsendable
    operations.pause(task, who="ada")
    assert "waits for its periodic task to be resumed" in page(origin="backfill")
    operations.pause(group="default", who="ada")
    assert "waits for its group, default, to be resumed" in page(origin="backfill")
    assert "waits for the owner to skip it" in page(late_at=now)
    assert "Attempt 1 is due in 2 h." in page(due_at=now + timedelta(hours=2))
    listed = admin_client.get(url("run_changelist", state="waiting")).context["runs"]
    assert [(run.pk, run.state) for run in listed] == [(second, "waiting")]


@pytest.mark.parametrize("time", ["9999-12-31 23:59:59+00", "10000-01-01 05:00+00", "0001-01-01 00:00+12"])
def test_a_run_with_an_absurd_time_breaks_no_page(worker, admin_client, settings, time):
    settings.TIME_ZONE = "America/Lima" if time.startswith("0") else "Asia/Tokyo"
    run = jobs.fine.enqueue().id
    db.rows("UPDATE teei_jobs_ticket SET due_at = %(time)s::timestamptz, slot = %(time)s::timestamptz", time=time)
    db.rows("UPDATE teei_jobs_run SET slot = %(time)s::timestamptz", time=time)
    pages = [url("overview"), url("overview_job", key=f"job:{jobs.fine.name}"), url("run_changelist")]
    for address in (*pages, url("run_change", run), url("run_cancel", id=run)):
        assert jobs.fine.name in words(admin_client.get(address))


def test_a_jobs_page_leads_to_a_run_that_cannot_be_sent_from_behind_a_backlog(worker, admin_client):
    stuck = jobs.fine.enqueue().id
    Ticket.objects.update(send_error="KeyError")
    driver.store(jobs.fine, 70)
    page = admin_client.get(url("overview_job", key=f"job:{jobs.fine.name}"))
    assert f'"{url("run_change", stuck)}">Open such a run' in page.content.decode()


def test_a_run_that_took_over_a_later_slot_is_due_since_that_slot(worker, admin_client):
    now = driver.now()
    beat = SimulatedBeat({"hourly": entry(timedelta(hours=1), jobs.fine)})
    beat.run_through(now - timedelta(hours=6), now - timedelta(hours=2), timedelta(hours=1))
    assert "Attempt 1 was due 2 h ago" in words(admin_client.get(url("run_change", Ticket.objects.get().pk)))
