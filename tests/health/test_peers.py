import pytest

from teei.health.watchdog import peers
from teei.stack.ports import free_port
from tests.jobs.outbox.servers import answer, drip

WELL = {"severity": "ok", "owner": None, "jobs": []}
ILL = {"severity": "critical", "problems": [{"severity": "critical", "reason": "No beat."}], "jobs": []}


@pytest.fixture(autouse=True)
def peer(settings, web):
    settings.HEALTH_TOKEN, settings.HEALTH_PEERS = "ours", [f"{web.url}/secret-path"]


@pytest.mark.parametrize(
    ("reply", "says"),
    [
        (answer(503, ILL), "is critical: No beat."),
        (answer(503, {**ILL, "problems": 7, "jobs": [{"name": "tea", "reason": "Late\0\n" * 999}]}), "tea: Late"),
        (answer(503, WELL), "not a health report"),
        (answer(200, {"severity": ["ok"]}), "not a health report"),
        (answer(200, [1]), "not a health report"),
        (answer(200, b"<html>Log in</html>"), "is not JSON"),
        (answer(200, b" " * (peers.MOST_BYTES + 1)), "longer than"),
        (answer(302, headers={"Location": "/login"}), "answered 302"),
        (answer(401), "check its token"),
    ],
)
def test_a_reply_that_is_not_a_healthy_report_is_an_unhealthy_peer(web, reply, says):
    web.replies = [reply]
    (problem,) = peers.ask_all()
    assert says in problem.reason
    assert (problem.severity, len(problem.reason) < 600, "secret-path" in str(problem)) == ("critical", True, False)


def test_a_slow_an_absent_and_a_mistyped_peer_are_unhealthy(web, settings, monkeypatch):
    monkeypatch.setattr(peers, "TIMEOUT", 0.3)
    web.replies = [drip()]
    settings.HEALTH_PEERS += [f"http://127.0.0.1:{free_port()}/", "peer/secret-path"]
    problems = peers.ask_all()
    assert len(problems) == 3
    assert "secret-path" not in str(problems)


def test_a_peer_gets_our_token_unless_its_url_has_one(web, settings):
    web.replies = [answer(200, WELL)]
    settings.HEALTH_PEERS += [f"http://:theirs@127.0.0.1:{web.port}/"]
    assert peers.ask_all() == []
    assert {request.headers["Authorization"] for request in web.received} == {"Bearer ours", "Bearer theirs"}


def test_an_unhealthy_peer_is_one_alert_and_one_recovery(scene, watch, web):
    web.replies = [answer(503, ILL), answer(502), answer(200, WELL)]
    scene.start()
    assert watch.at("10:01", "10:02", "10:03") == [("opened", "peer"), ("recovered", "peer")]
