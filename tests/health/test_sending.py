import json
import threading
from datetime import timedelta
from io import StringIO

import pytest
from django.core import checks
from django.core.management import CommandError, call_command
from django.db import connections
from django.db.models import QuerySet
from django.db.models.functions import Now

from teei.health.models import Alert, Incident
from teei.health.watchdog import passes, sending
from teei.health.watchdog.passes import Watchdog
from tests.health import tasks
from tests.health.scene import entry
from tests.health.watching import heard, posted, retry_now
from tests.jobs.outbox.servers import answer
from tests.support.waiting import until


def test_an_alert_is_retried_and_its_recovery_waits_its_turn(scene, watch, caplog):
    watch.hook.replies = [answer(500)]
    scene.start().stop_beat()
    watch.at("10:01")
    Alert.objects.update(next_try_at=Now() + timedelta(hours=1))
    scene.restart_beat()
    assert watch.at("10:02") == []
    assert "answered 500" in Alert.objects.first().error
    watch.hook.replies = [answer()]
    retry_now()
    assert watch.at("10:03", "10:04") == [("opened", "no_owner"), ("recovered", "no_owner")]
    assert len({alert["id"] for alert in posted(watch.hook)}) == 2
    assert "secret-path" not in f"{caplog.text} {list(Alert.objects.values())}"


def test_a_channel_that_hangs_holds_up_no_other(scene, watch, web, settings, mailoutbox):
    release = threading.Event()
    web.replies = [lambda handler: release.wait(60) and answer()(handler)]
    settings.HEALTH_ALERT_WEBHOOKS = f"{web.url}, not-a-url {watch.hook.url}"
    settings.HEALTH_ALERT_EMAILS = "ada@example.org; bo@example.org"
    scene.start().stop_beat()
    scene.tick("10:01")
    watch.watchdog.make_pass()
    until(lambda: Alert.objects.exclude(sent_at=None).count() == 3 and web.received)
    assert not Alert.objects.get(channel_label__endswith=str(web.port)).tries
    release.set()
    watch.watchdog.finish()
    assert sorted(letter.to for letter in mailoutbox) == [["ada@example.org"], ["bo@example.org"]]
    assert mailoutbox[0].subject == "[default] CRITICAL: Beat (No owner)"
    assert "What to do: Start an armed beat" in mailoutbox[0].body


def test_names_and_errors_stay_text_in_slack_and_in_a_subject(scene, watch, settings, mailoutbox):
    settings.HEALTH_ALERT_EMAILS = ["ada@example.org"]
    tasks.set_mood("fail")
    scene.start(**{"<!here>\nBcc: x": entry(task=tasks.moody)}).run("14:00")
    watch.at("14:01")
    assert "<" not in posted(watch.hook)[0]["text"]
    assert mailoutbox[0].message()["Subject"] == "[default] WARNING: <!here> Bcc: x (Failed)"


def test_several_watchdogs_send_one_alert(scene, watch):
    scene.start().stop_beat()
    scene.tick("10:01")
    watchdogs = [Watchdog(timedelta(0)) for _ in range(6)]
    threads = [threading.Thread(target=watchdog.make_pass) for watchdog in watchdogs]
    for thread in threads:
        thread.start()
    for thread, watchdog in zip(threads, watchdogs, strict=True):
        thread.join()
        watchdog.finish()
    assert heard(watch.hook) == [("opened", "no_owner")]


@pytest.mark.parametrize(("locked", "copies"), [(True, 1), (False, 2)])
def test_an_alert_that_one_watchdog_is_sending_is_left_alone_by_its_twin(scene, watch, monkeypatch, locked, copies):
    if not locked:
        monkeypatch.setattr(QuerySet, "select_for_update", lambda rows, **_: rows)
        monkeypatch.setattr(sending, "TAKE_CHANNEL", "SELECT true AS ours")
    release = threading.Event()
    watch.hook.replies = [lambda handler: release.wait(60) and answer()(handler), answer()]
    scene.start().stop_beat()
    scene.tick("10:01")
    first = watch.watchdog
    first.make_pass()
    until(lambda: watch.hook.received)
    watch.restart()
    watch.at("10:02")
    release.set()
    first.finish()
    assert len(watch.hook.received) == copies


@pytest.mark.parametrize(
    ("armed", "expected"),
    [
        ([], []),
        (None, [("opened", "never_armed")]),
        (["*"], [("opened", "no_owner"), ("recovered", "no_owner")]),
    ],
)
def test_only_an_armed_watchdog_sends_stored_alerts_or_pings(scene, watch, web, settings, armed, expected):
    settings.HEALTH_PING_URL, watch.hook.replies = web.url, [answer(500), answer()]
    scene.start().stop_beat()
    watch.at("10:01")
    scene.restart_beat()
    retry_now()
    settings.JOBS_ARMED = armed
    assert watch.at("10:02") == expected
    assert len(web.received) == bool(settings.JOBS_ARMED)


def test_another_deployment_leaves_stored_alerts_alone(scene, watch, settings):
    watch.hook.replies = [answer(500), answer()]
    scene.start().stop_beat()
    watch.at("10:01")
    scene.restart_beat()
    retry_now()
    settings.JOBS_DEPLOYMENT = "staging"
    assert watch.at("10:02") == []


def test_the_ping_stops_with_the_scheduler(scene, watch, web, settings, monkeypatch):
    monkeypatch.setattr(passes, "PING_EVERY", 0)
    settings.HEALTH_PING_URL = f" {web.url}/ping\n"
    scene.start()
    watch.at("10:01", "10:02")
    scene.stop_beat()
    watch.at("10:03")
    assert [request.path for request in web.received] == ["/ping", "/ping"]


def test_a_database_that_is_down_is_one_alert_and_one_recovery(scene, hook, postgres):
    scene.start(None)
    watchdog = Watchdog(timedelta(0))
    postgres.stop()
    try:
        for _ in range(3):
            watchdog.make_pass()
            watchdog.finish()
    finally:
        postgres.start()
        connections.close_all()
    assert heard(hook) == [("opened", "database")]
    for _ in range(2):
        scene.tick()
        watchdog.make_pass()
        watchdog.finish()
    assert heard(hook) == [("opened", "database"), ("recovered", "database")]
    assert [alert.kind for alert in Incident.objects.get().alerts.exclude(sent_at=None)] == ["opened", "recovered"]


def test_a_database_that_hangs_is_alerted(hook, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(passes, "LONGEST_LOOK", 0.1)
    monkeypatch.setattr(Watchdog, "_look", lambda *_: release.wait(60))
    watchdog = Watchdog(timedelta(0))
    watchdog.make_pass()
    watchdog.finish()
    release.set()
    assert "did not answer within" in posted(hook)[0]["reason"]


def test_the_test_alert_goes_through_each_channel_and_names_those_that_fail(hook, web, settings, mailoutbox):
    web.replies = [answer(404)]
    settings.HEALTH_ALERT_WEBHOOKS += [f"{web.url}/secret-path"]
    settings.HEALTH_ALERT_EMAILS = ["ada@example.org"]
    out = StringIO()
    with pytest.raises(CommandError, match="1 of 3 channels"):
        call_command("watchdog", "--test-alert", stdout=out)
    assert out.getvalue().splitlines() == [
        "Email to ada@example.org: sent.",
        f"Webhook at 127.0.0.1:{hook.port}: sent.",
        f"Webhook at 127.0.0.1:{web.port}: NOT SENT. 127.0.0.1 answered 404 Not Found",
    ]
    assert (json.loads(hook.received[0].body)["kind"], len(mailoutbox)) == ("test", 1)


def test_checks_name_a_bad_address_without_showing_it_and_a_lack_of_channels(settings):
    settings.HEALTH_PEERS, settings.HEALTH_ALERT_EMAILS, settings.HEALTH_ALERT_WEBHOOKS = ["peer/secret-path"], [], []
    found = checks.run_checks(tags=["health"], include_deployment_checks=True)
    assert sorted(message.id for message in found) == ["teei.W101", "teei.W103"]
    assert "secret-path" not in str(found)
