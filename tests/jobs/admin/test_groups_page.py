import pytest
from django_celery_beat.models import PeriodicTask

from .helpers import TASKS, entry, pin, url

pytestmark = pytest.mark.django_db


@pytest.fixture
def grouped(settings):
    settings.JOBS_TASKS = {f"tests.club.tasks.{task}": {"group": "billing"} for task in ("note", "keyed")}
    pin(other=entry(task="plain"), **{f"invoice {n:02}": entry(args=[n]) for n in range(14)})
    PeriodicTask.objects.filter(name="invoice 01").update(enabled=False, task=" tests.club.tasks.note ")


def test_a_group_names_its_periodic_tasks_and_the_jobs_that_are_only_enqueued(grouped, admin_client):
    page = admin_client.get(f"{TASKS}groups/").text
    row = page.partition(">billing</th>")[2].partition("</tr>")[0]
    assert f'<a href="{TASKS}?group=billing"><strong>14 periodic tasks' in row
    assert f'<a href="{url("invoice 01")}">invoice 01</a> (disabled)' in row
    assert "and 2 more" in row
    assert "<li>tests.club.tasks.keyed</li><li>tests.club.tasks.note</li></ul>" in row
    assert url("other") in page
    assert url("other") not in row


@pytest.mark.parametrize(("group", "count"), [("billing", 14), (" Billing", 14), ("default", 1), ("no\0ne", 0)])
def test_the_list_is_filtered_by_group(grouped, admin_client, group, count):
    assert admin_client.get(TASKS, {"group": group}).context["cl"].result_count == count
