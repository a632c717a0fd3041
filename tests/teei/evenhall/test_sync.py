import json

import pytest

from teei.evenhall import demo
from teei.evenhall.models import Change, Referral, Sync
from teei.evenhall.tasks import sync
from teei.jobs.models import Run
from tests.jobs.outbox.retries import endings, last_reason, skip_wait
from tests.jobs.outbox.servers import answer


def run_sync(worker):
    handle = sync.enqueue()
    worker.drain()
    return handle


def statuses():
    return list(Referral.objects.order_by("pk").values_list("status", flat=True))


def report(*entries, outcome="succeeded", **more):
    return answer(200, {"outcome": outcome, "result": {"referrals": entries}, **more})


def test_each_sync_takes_over_the_partners_statuses_until_none_is_open(worker, partner, settings):
    settings.EVENHALL_TOKEN = "hunter2"

    assert run_sync(worker).result == {"asked": 6, "changed": 6}
    assert statuses() == ["enrolled"] * 6
    run_sync(worker)
    assert statuses() == ["completed"] * 6
    assert run_sync(worker).result == {"asked": 0, "changed": 0}

    assert set(Run.objects.values_list("outcome", flat=True)) == {"succeeded"}
    assert partner.received[0].headers["Authorization"] == "Bearer hunter2"


def test_without_a_url_it_says_so_and_claims_no_success(worker, partner, settings):
    settings.EVENHALL_URL = ""
    handle = run_sync(worker)

    assert (handle.outcome, last_reason(handle)) == ("degraded", "EVENHALL_URL is not set, so nothing was synced.")
    assert not Sync.objects.exists()


def test_a_200_with_no_outcome_changes_nothing_and_the_retry_asks_the_very_same(worker, partner):
    partner.replies.insert(0, answer(200, b"<h1>Maintenance</h1>"))
    handle = run_sync(worker)
    assert statuses() == ["referred"] * 6

    Referral.objects.create(learner="Demo latecomer", course="Demo course")
    skip_wait()
    worker.drain()

    first, retry = [(seen.headers["Idempotency-Key"], seen.body) for seen in partner.received]
    assert first == retry
    assert endings(handle) == ["undispatched", "succeeded"]


def test_a_change_by_staff_during_the_sync_stands(worker, partner):
    partner.replies.insert(0, answer(503))
    run_sync(worker)
    Referral.objects.filter(learner="Demo learner 1").update(status="withdrawn")
    skip_wait()
    worker.drain()

    assert statuses() == ["withdrawn"] + ["enrolled"] * 5
    assert Change.objects.count() == 5


def test_a_degraded_reply_degrades_the_run_and_its_good_answers_count(worker, partner):
    one, two = map(str, Referral.objects.order_by("pk").values_list("reference", flat=True)[:2])
    entries = [{"reference": one.upper(), "status": " Completed"}, {"reference": two, "status": "?"}, "junk", {}]
    partner.replies = [report(*entries, outcome="degraded", reason="The register is half loaded.")]
    handle = run_sync(worker)

    assert statuses() == ["completed"] + ["referred"] * 5
    assert handle.outcome == "degraded"
    assert "The register is half loaded." in last_reason(handle)
    assert "no usable status for 5 of 6" in last_reason(handle)


@pytest.mark.parametrize("result", [None, [], {"referrals": 3}])
def test_a_success_that_answers_nothing_is_degraded(worker, partner, result):
    partner.replies = [answer(200, {"outcome": "succeeded", "result": result})]

    assert run_sync(worker).outcome == "degraded"


def test_referrals_beyond_the_limit_go_first_next_time(worker, partner, monkeypatch):
    monkeypatch.setattr(Sync, "MOST_REFERRALS", 4)
    run_sync(worker)
    run_sync(worker)

    asked = [[entry["learner"][-1] for entry in json.loads(seen.body)["referrals"]] for seen in partner.received]
    assert asked == [list("1234"), list("5612")]


def test_loading_the_demo_again_adds_nothing(partner):
    demo.populate()

    assert Referral.objects.count() == 6


def test_the_admin_shows_what_a_sync_changed(worker, partner, admin_client):
    run_sync(worker)
    referral, done = Referral.objects.first(), Sync.objects.get()

    assert b'<td class="field-changed">6</td>' in admin_client.get("/admin/evenhall/sync/").content
    assert b"Demo learner 3" in admin_client.get(f"/admin/evenhall/sync/{done.pk}/change/").content
    assert b"referred to enrolled" in admin_client.get(f"/admin/evenhall/referral/{referral.pk}/change/").content
    assert admin_client.get("/admin/evenhall/sync/add/").status_code == 403
