"""Health, the dashboard and the commands treat a task as any job."""

from io import StringIO

from django.core.management import call_command

from teei.health.checkup import checkup
from tests.health.admin.helpers import url


def test_a_failed_task_is_reported_and_shown(shop, worker, admin_client):
    worker.register()
    result, name = shop.give_up.enqueue(), shop.give_up.module_path
    worker.run_due()

    (verdict,) = (verdict for verdict in checkup().verdicts if verdict.subject.job == name)
    assert (verdict.state, verdict.cause) == ("failing", "failed")
    assert name in admin_client.get(url("overview")).text
    assert "GiveUp: No stock." in admin_client.get(url("run_change", result.id)).text
    call_command("jobs", "list", "give_up", stdout=(listed := StringIO()))
    assert "failed" in listed.getvalue()
