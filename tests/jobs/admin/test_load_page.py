import pytest
from celery.schedules import crontab

from .helpers import TASKS, entry, pin

pytestmark = pytest.mark.django_db


def load(client, **query):
    return client.get(f"{TASKS}load/", query)


def test_each_cell_counts_the_slots_of_its_five_minutes(admin_client):
    pin(digest=entry(), legacy=entry(task="plain"), quarterly=entry(crontab("*/15"), "every_slot"))
    page = load(admin_client, day="2026-03-02", hour=7).context
    assert [count for count, _ in page["hours"][7]["cells"]] == [3, 0, 0, 1, 0, 0, 1, 0, 0, 1, 0, 0]
    assert [shade for _, shade in page["hours"][7]["cells"][:4]] == [4, 0, 0, 2]
    assert page["total"] == 98
    assert dict(page["chosen"]["tasks"]) == {"quarterly": 4, "digest": 1, "legacy": 1}


@pytest.mark.parametrize(("day", "hours"), [("2026-10-25", 25), ("2026-03-29", 23)])
def test_a_day_has_as_many_rows_as_it_has_hours(admin_client, settings, day, hours):
    settings.TIME_ZONE = "Europe/Berlin"
    pin(hourly=entry(crontab(0)))
    page = load(admin_client, day=day).context
    assert len(page["hours"]) == page["total"] == hours


@pytest.mark.parametrize("day", ["soon", "9999-12-31", "0001-01-01"])
def test_a_day_that_cannot_be_drawn_gets_a_message(admin_client, day):
    assert "Showing today." in load(admin_client, day=day, hour="x").text


def test_the_busiest_minute_is_named_though_another_five_minutes_hold_more(admin_client):
    assert "busiest minute" not in load(admin_client).text
    pin(spread=entry(crontab("0-4", 6)), one=entry(crontab(32, "7,9")), two=entry(crontab(32, "7,9"), "plain"))
    page = load(admin_client, day="2026-03-02").text
    assert 'hour=7#hour">07:32 UTC</a>, with 2 slots:</strong> one, two' in " ".join(page.split())
    assert "1 later minute has as many" in page
