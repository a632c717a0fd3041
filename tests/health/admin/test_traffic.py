"""The overview's plots of runs a minute and waiting time."""

from datetime import UTC, datetime, timedelta

import pytest
from django_celery_beat.models import PeriodicTask

from teei.health.admin import traffic as plots
from teei.jobs import operations
from teei.jobs.models import Attempt
from teei.jobs.reports import session, traffic
from tests.health.admin import jobs
from tests.health.admin.helpers import claim, latest, schedule, url, words
from tests.support import driver

NOW = datetime(2026, 3, 2, 14, 10, 30, tzinfo=UTC)
MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)

ATTEMPTS = """
INSERT INTO teei_jobs_attempt (
    run_id, fence, number, worker, task_id, due_at, started_at, ended_at, outcome, reason, traceback
)
SELECT (lpad(to_hex((extract(epoch FROM coalesce(%(made)s, at - wait)) * 1000)::bigint), 12, '0')
        || left(md5(n || ':' || at), 20))::uuid,
    %(fence)s, 1, 'w1@test', md5(n::text), at - wait, at, at, %(outcome)s, '', ''
FROM generate_series(0, %(count)s - 1) n,
    LATERAL (SELECT %(first)s + %(over)s * n / %(count)s AS at, %(wait)s * interval '1 s' AS wait) attempt
ORDER BY n
"""


def store(count, ago, over=timedelta(0), wait=0.5, made=None, outcome="succeeded", fence=1, now=NOW):
    """Attempts that started evenly from `ago`. Each run was made when it fell due, unless `made` says when."""
    more = {"over": over, "wait": wait, "made": made, "outcome": outcome, "fence": fence}
    driver.sql(ATTEMPTS, count=count, first=now - ago, **more)


def started(period):
    return {f"{step.start:%H:%M}": step.started for step in period.steps if step.started}


@pytest.fixture
def empty_table(transactional_db):
    """With no pages that earlier tests left."""
    driver.sql("TRUNCATE teei_jobs_attempt")


@pytest.fixture
def small_bounds(empty_table, monkeypatch):
    """So that tens of thousands of attempts are sampled as millions would be."""
    for name, bound in {"FEW": 20, "PROBES": 50, "PAGES": 200}.items():
        monkeypatch.setattr(traffic, name, bound)


def test_runs_are_counted_when_they_started_and_not_when_they_were_made(empty_table):
    store(3, 5 * MINUTE, wait=2)
    store(1, 5 * MINUTE, over=MINUTE, wait=10, outcome="failed", made=NOW - 6 * MINUTE)
    store(2, 3 * HOUR, made=NOW - 7 * DAY)
    store(5, 2 * DAY)
    hour, day = traffic.lately(NOW)
    assert (started(hour), started(day)) == ({"14:05": 4}, {"11:00": 2, "14:00": 4})
    assert plots.chart(hour).summary == "4 started, 1 failed; mean wait 4 s, longest 10 s"
    assert not hour.estimated
    assert not day.estimated


def test_the_wait_of_a_lost_attempts_successor_leaves_out_the_time_that_it_ran(empty_table):
    store(1, 50 * MINUTE, wait=1, outcome="lost")
    store(1, MINUTE, wait=2940, fence=3)
    assert plots.chart(traffic.lately(NOW)[0]).summary == "2 started, 1 failed; mean wait 1 s, longest 1 s"


def test_a_backfill_has_waited_only_since_it_was_asked_for(settings, worker):
    schedule(settings, worker, {"hourly": jobs.fine}, hours=1)
    Attempt.objects.all().delete()
    operations.backfill(
        PeriodicTask.objects.get(name="hourly"), driver.now() - 9 * HOUR, driver.now() - 8 * HOUR, who="ada"
    )
    worker.run_due()
    (step,) = (step for step in traffic.lately(driver.now())[0].steps if step.started)
    assert step.longest_wait < 60


def test_a_running_attempt_counts_and_the_page_says_how_many_still_wait(worker, admin_client):
    claim(jobs.fine.enqueue().id)
    jobs.fine.enqueue(), jobs.fine.enqueue()
    text = words(admin_client.get(url("overview")))
    assert "No watchdog is running" in text
    assert "Last hour 1 started" in text
    assert "the 2 waiting now are not here yet" in text


def test_a_quiet_day_is_counted_exactly_however_long_history_is(small_bounds):
    store(20_000, 30 * DAY, over=28 * DAY)
    store(240, 20 * HOUR, over=20 * HOUR)
    store(1, 5 * MINUTE, made=NOW - 7 * DAY)
    hour, day = traffic.lately(NOW)
    assert [sum(started(period).values()) for period in (hour, day)] == [12, 241]
    assert not day.estimated


@pytest.mark.parametrize("pruned", [False, True], ids=["appended", "in the space of pruned runs"])
def test_a_busy_day_is_estimated_closely_and_its_quiet_hours_exactly(small_bounds, pruned):
    store(30_000, 30 * DAY, over=28 * DAY)
    if pruned:
        Attempt.objects.filter(ended_at__lt=NOW - 15 * DAY).delete()
        driver.sql("VACUUM teei_jobs_attempt")
    store(7, 20 * HOUR, wait=30)
    store(24_000, timedelta(hours=4, seconds=630), over=2 * HOUR, made=NOW - 5 * HOUR, wait=600)
    hour, day = traffic.lately(NOW)
    busy = dict.fromkeys(("10:00", "10:30", "11:00", "11:30"), pytest.approx(6000, rel=0.1))
    assert (started(hour), started(day)) == ({}, {"18:00": 7, **busy})
    assert day.estimated
    assert plots.chart(day).summary.startswith("about 24,000 started; mean wait 10 min, longest seen 10 min")


def test_the_rows_read_are_bounded_and_the_page_says_that_it_estimates(small_bounds, broker, admin_client, monkeypatch):
    def rows_read():
        counts = "SELECT seq_tup_read + idx_tup_fetch AS n FROM pg_stat_xact_user_tables WHERE relname = %(table)s"
        return driver.sql(counts, table="teei_jobs_attempt")[0]["n"]

    def cost():
        with session.one_instant():
            before = rows_read()
            traffic.lately(now)
            return rows_read() - before

    store(50_000, DAY, over=DAY, now=(now := driver.now()))
    assert cost() < 25_000
    assert "Last day estimated from a sample About" in words(admin_client.get(url("overview")))
    monkeypatch.setattr(traffic, "PAGES", 10_000)
    assert cost() > 50_000
    assert "estimated" not in words(admin_client.get(url("overview")))


def test_no_stored_time_and_no_locale_spoils_the_plot(settings, worker, admin_client):
    schedule(settings, worker, {"one": jobs.fine, "two": jobs.fine, "three": jobs.fine}, hours=1)
    for name, change in {"one": "due_at = '-infinity'", "two": "due_at = 'infinity'"}.items():
        driver.sql(f"UPDATE teei_jobs_attempt SET {change} WHERE run_id = %(run)s", run=latest(name).pk)
    driver.sql("UPDATE teei_jobs_attempt SET started_at = 'infinity' WHERE run_id = %(run)s", run=latest("three").pk)
    settings.USE_THOUSAND_SEPARATOR, settings.LANGUAGE_CODE, settings.TIME_ZONE = True, "de", "Asia/Kathmandu"
    page = admin_client.get(url("overview"))
    assert "Last hour 2 started" in words(page)
    assert [len(chart.times) for chart in page.context["traffic"]["charts"]] == [4, 4]
