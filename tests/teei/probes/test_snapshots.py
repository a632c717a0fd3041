from datetime import timedelta
from io import StringIO

import pytest
from django.core.management import CommandError, call_command
from django.db.models import F
from django.utils import timezone

from teei.probes.models import Round, Server, Snapshot
from teei.probes.tasks import probe_round


@pytest.fixture
def snapshots(add_servers):
    add_servers(2)
    probe_round()
    return Snapshot.objects.order_by("pk")


def verify():
    call_command("verify_snapshots", stdout=(output := StringIO()))
    return output.getvalue()


def test_untouched_snapshots_verify(snapshots):
    assert verify() == "Snapshots checked: 2. Every signature matches.\n"


def test_a_change_to_any_fact_is_found(snapshots, add_servers):
    first = snapshots.filter(pk=snapshots[0].pk)
    original = first.values().get()
    changes = {
        "server_id": add_servers(1)[0].pk,
        "round_id": Round.objects.create(pk=1, started_at=timezone.now()).pk,
        "due_at": F("due_at") + timedelta(microseconds=1),
        "probed_at": F("probed_at") + timedelta(microseconds=1),
        "milliseconds": F("milliseconds") + 1,
        "status": 201,
        **dict.fromkeys(["host", "state", "body_sha256", "detail", "signature"], "down"),
    }
    assert changes.keys() == original.keys() - {"id"}

    for field, value in changes.items():
        first.update(**{**original, field: value})
        with pytest.raises(CommandError, match="1 of 2 snapshots were changed"):
            verify()


def test_a_replaced_key_verifies_for_as_long_as_it_is_listed(add_servers, settings):
    for settings.PROBES_SIGNING_KEYS in (["old"], ["new", "old"]):
        add_servers(1)
        probe_round()
    assert "checked: 2" in verify()

    settings.PROBES_SIGNING_KEYS = ["new"]
    with pytest.raises(CommandError, match="1 of 2"):
        verify()


def test_the_admin_shows_snapshots_and_rounds_but_cannot_change_them(snapshots, admin_client):
    snapshots.filter(pk=snapshots[0].pk).update(detail="<b>forged</b>")
    page = admin_client.get("/admin/probes/snapshot/").content.decode()

    assert (page.count("icon-yes"), page.count("icon-no")) == (1, 1)
    assert "&lt;b&gt;forged" in page
    assert b">Finished<" in admin_client.get("/admin/probes/round/").content
    assert b">Up<" in admin_client.get("/admin/probes/server/").content
    for row in (snapshots[0], Round.objects.get()):
        address = f"/admin/probes/{row._meta.model_name}/{row.pk}"
        assert admin_client.get(f"{address}/change/").status_code == 200
        assert [admin_client.post(f"{address}/{verb}/").status_code for verb in ("change", "delete")] == [403, 403]


def test_a_server_moved_to_a_faster_tier_does_not_wait_out_the_slower(add_servers, admin_client):
    [server] = add_servers(1, tier=Server.Tier.BACKGROUND)
    probe_round()

    form = {"name": server.name, "url": f" {server.url} ", "tier": 15, "enabled": "on"}
    assert admin_client.post(f"/admin/probes/server/{server.pk}/change/", form).status_code == 302

    assert Server.objects.get().due_at <= timezone.now() + timedelta(minutes=15)
