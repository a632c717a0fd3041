"""Whatever one row holds, the other jobs get their verdicts, and every page and route answers."""

import pytest
from django.db import transaction

from teei.health.verdicts import assess
from teei.health.watchdog.passes import Watchdog
from teei.jobs.models import Cursor
from teei.jobs.reports import snapshot
from tests.health import tasks
from tests.health.admin.helpers import url
from tests.health.scene import HOURLY, entry, gist
from tests.health.tasks import set_mood
from tests.support import driver

COLUMNS = """
SELECT column_name AS name, data_type AS type FROM information_schema.columns
WHERE table_name = %(table)s AND data_type IN ('timestamp with time zone', 'jsonb')
"""
ODD = {
    "timestamp with time zone": ["infinity", "-infinity"],
    "jsonb": ["7", '[{"kind": []}]', '{"kind": "interval", "seconds": 1e400, "zone": "Nowhere/Atall"}'],
}
#: Which rows of each table are the odd task's.
ITS = {
    "teei_jobs_cursor": "name = 'odd'",
    "teei_jobs_marker": "subject = 'cursor:' || %(cursor)s",
    "teei_jobs_ticket": "cursor_id = %(cursor)s",
    "teei_jobs_pause": "cursor_id = %(cursor)s",
    "teei_jobs_node": "name = 'odd'",
}


@pytest.fixture
def odd(scene):
    set_mood("fail")
    scene.start("10:30", odd=entry(HOURLY, tasks.moody), fine=entry(HOURLY)).run("11:00")
    scene.add_worker("odd")
    return Cursor.objects.get(name="odd")


@pytest.mark.parametrize("table", ITS)
def test_no_value_in_one_row_spoils_the_verdict_of_another(scene, odd, table):
    if table == "teei_jobs_ticket":
        scene.tick("12:00")
    if table == "teei_jobs_pause":
        driver.sql("INSERT INTO teei_jobs_pause (cursor_id, since, who, why) VALUES (%(id)s, now(), '', '')", id=odd.pk)
    for column in driver.sql(COLUMNS, table=table):
        for value in ODD[column["type"]]:
            with transaction.atomic():
                change = f'UPDATE {table} SET "{column["name"]}" = %(value)s WHERE {ITS[table]} RETURNING 1'
                assert driver.sql(change, value=value, cursor=str(odd.pk))
                report = assess(snapshot.take(scene.now, brief=True)).as_dict()
                states = {job["name"]: job["state"] for job in report["jobs"]}
                assert (states["fine"], "odd" in states) == ("healthy", True), (column, value)
                transaction.set_rollback(True)


@pytest.mark.parametrize("damage", ["timing = NULL, pin = '7'", "timing = NULL, pin = '{\"options\": 7}'"])
def test_a_row_that_cannot_be_read_says_so(scene, odd, admin_client, damage):
    driver.sql(f"UPDATE teei_jobs_cursor SET {damage} WHERE name = 'odd'")
    verdicts = {verdict.name: verdict for verdict in assess(snapshot.take(scene.now)).verdicts}
    assert gist(verdicts["odd"]) == ("unknown", "critical", "unreadable")
    assert gist(verdicts["fine"]) == ("healthy", "ok", "fine")
    for page in (url("overview"), url("overview_job", key=f"cursor:{odd.pk}")):
        assert admin_client.get(page).status_code == 200


@pytest.mark.parametrize("clamped", [True, False])
def test_a_silence_without_end_does_not_blind_the_watchdog(scene, odd, watch, monkeypatch, clamped):
    if not clamped:
        monkeypatch.setattr(Watchdog, "_look", Watchdog._look.__wrapped__)
    watch.at("11:01")
    driver.sql("UPDATE teei_health_incident SET silenced_until = 'infinity'")
    scene.stop_beat()
    assert watch.at("11:02") == [("opened", "no_owner" if clamped else "blind")]


@pytest.mark.parametrize(
    "damage", ["attempt SET due_at = '-infinity', ended_at = 'infinity'", "run SET outcome = 'new'"]
)
def test_odd_history_spoils_no_page(odd, admin_client, damage):
    driver.sql(f"UPDATE teei_jobs_{damage}")
    for page in (url("overview"), url("overview_job", key=f"cursor:{odd.pk}")):
        assert admin_client.get(page).status_code == 200
