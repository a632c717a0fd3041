import hashlib
import socket
import threading
from datetime import timedelta

import pytest
from django.utils import timezone

from teei.jobs import db
from teei.jobs.models import Run, Ticket
from teei.probes import demo
from teei.probes.models import Round, Server, Snapshot
from teei.probes.tasks import probe_round
from tests.jobs.outbox.retries import last_reason
from tests.jobs.outbox.servers import answer, drip


def run_round(worker):
    handle = probe_round.enqueue()
    worker.drain()
    return handle


def test_a_round_probes_the_thirty_oldest_all_at_once_and_the_next_takes_the_rest(worker, web, add_servers):
    add_servers(33)
    everyone = threading.Barrier(30, timeout=20)
    web.replies = [lambda handler: (everyone.wait(), answer()(handler))]

    assert run_round(worker).result == {"up": 30}
    assert {seen.path for seen in web.received} == {f"/{number}" for number in range(3, 33)}

    web.replies = [answer()]
    assert run_round(worker).result == {"up": 3}
    assert run_round(worker).result == {}
    assert len(web.received) == Snapshot.objects.count() == 33


def test_a_server_that_is_disabled_or_not_due_is_left_alone(worker, web, add_servers):
    add_servers(1, enabled=False)
    add_servers(1, due_at=timezone.now() + timedelta(minutes=1))

    assert run_round(worker).outcome == "succeeded"
    assert web.received == []


@pytest.mark.parametrize(("tier", "late", "next_in"), [(15, 1, 15), (15, 100, 105), (60, 1, 60), (1440, 1, 1440)])
def test_the_tier_sets_the_next_due_time_without_drift_or_backlog(worker, add_servers, tier, late, next_in):
    due_at = timezone.now() - timedelta(minutes=late)
    add_servers(1, tier=tier, due_at=due_at)
    run_round(worker)

    assert Snapshot.objects.get().due_at == due_at
    assert Server.objects.get().due_at == due_at + timedelta(minutes=next_in)


def test_a_server_that_is_down_is_a_finding_and_no_fault_of_the_round(worker, web, add_servers, settings):
    settings.JOBS_TASKS = {probe_round.name: {"budget": 2}}
    replies = {"/0": answer(200, b"hello"), "/1": answer(503), "/2": drip(), "/3": answer(200, bytes(300_000))}
    web.replies = [lambda handler: replies[handler.path](handler)]
    add_servers(4)

    assert run_round(worker).outcome == "succeeded"
    up, broken, dripping, long = Snapshot.objects.order_by("server")
    assert (up.state, up.status, up.body_sha256) == ("up", 200, hashlib.sha256(b"hello").hexdigest())
    assert (broken.state, broken.status) == ("down", 503)
    assert (dripping.state, dripping.status) == ("down", None)
    assert "did not finish its reply" in dripping.detail
    assert (long.state, long.body_sha256) == ("up", "")


@pytest.mark.parametrize(("allowed", "state", "requests"), [(False, "refused", 0), (True, "up", 1)])
def test_a_name_with_a_private_address_is_probed_only_if_the_setting_allows(
    worker, web, add_servers, settings, monkeypatch, allowed, state, requests
):
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *args, **kwargs: resolve("127.0.0.1", *args, **kwargs))
    settings.PROBES_ALLOW_PRIVATE = allowed
    add_servers(1, url=f"http://server.test:{web.port}/hunter2")
    handle = run_round(worker)

    assert (Snapshot.objects.get().state, len(web.received)) == (state, requests)
    assert handle.outcome == ("succeeded" if allowed else "degraded")
    assert "hunter2" not in str(list(Snapshot.objects.values()))


def test_a_bad_url_degrades_the_round_and_stops_no_other_probe(worker, add_servers, admin_client):
    add_servers(1, url="http://[broken")
    add_servers(1)
    handle = run_round(worker)

    assert handle.result == {"up": 1, "refused": 1}
    assert "1 of 2 servers were not probed" in last_reason(handle)
    assert b">Not probed<" in admin_client.get("/admin/probes/server/").content


def test_after_a_whole_round_its_follow_up_probes_nothing_and_ends(worker, web, add_servers):
    add_servers(31)
    run_round(worker)
    Ticket.objects.update(due_at=db.now())
    worker.drain()

    assert list(Run.objects.values_list("outcome", flat=True)) == ["succeeded"] * 2
    assert (len(web.received), Round.objects.get().cut_short) == (30, False)


def test_the_demo_has_servers_only_where_there_are_stand_ins(db, settings):
    settings.STAND_INS_URL = ""
    demo.populate()
    assert not Server.objects.exists()

    for settings.STAND_INS_URL in ("http://127.0.0.1:1", "http://127.0.0.1:2"):
        demo.populate()
    assert [server.url.startswith("http://127.0.0.1:2/probes/") for server in Server.objects.all()] == [True] * 5


def test_the_demo_servers_answer_as_their_names_say(worker, stand_ins, settings):
    settings.STAND_INS_URL, settings.PROBES_ALLOW_PRIVATE = stand_ins.url, True
    demo.populate()

    assert run_round(worker).result == {"up": 4, "down": 1}
    assert "broken" in Snapshot.objects.get(state="down").server.name
