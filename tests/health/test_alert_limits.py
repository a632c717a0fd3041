"""How fast alerts go, and how they meet a real mail server and the limits of Slack."""

from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from io import StringIO

import pytest
from django.core import checks
from django.core.management import CommandError, call_command
from django.db.models import F

from teei.health import conf
from teei.health.admin import incidents as incident_pages
from teei.health.causes import Cause, Severity
from teei.health.models import Alert
from teei.health.verdicts import Assessment, Problem
from teei.health.watchdog import channels, messages, sending, tracking
from teei.jobs.reports.snapshot.facts import Snapshot
from tests.health.slack import Slack
from tests.health.watching import posted, retry_now
from tests.jobs.outbox.conftest import smtp  # noqa: F401
from tests.jobs.outbox.servers import answer
from tests.support import driver

pytestmark = pytest.mark.usefixtures("worker")


@pytest.fixture
def slack(hook, settings):
    stand_in = Slack(hook)
    settings.HEALTH_ALERT_WEBHOOKS = [stand_in.url]
    return stand_in


@pytest.fixture
def mail(smtp, settings):  # noqa: F811
    settings.HEALTH_ALERT_EMAILS, settings.HEALTH_ALERT_WEBHOOKS = ["ada@example.org"], []
    return smtp


def problem(name, severity=Severity.WARNING, reason="It failed."):
    return Problem(f"job:{name}", str(name), Cause.FAILED, severity, reason)


def see(*problems):
    """A pass that finds these, and its sending."""
    tracking.track(Assessment(Snapshot(driver.now(), ["*"], "default"), list(problems)), [], timedelta(0))
    for channel in channels.configured():
        sending.send_stored(channel)


def a_minute_passes():
    Alert.objects.update(sent_at=F("sent_at") - timedelta(minutes=1))


def failing():
    return [(each.undelivered, each.error) for each in incident_pages.watchdog(driver.now())["failing_channels"]]


@pytest.mark.parametrize(("most", "sent"), [(None, 11), (" 3 ", 4), (1000, 40)])
def test_a_minute_has_so_many_alerts_and_one_summary_of_the_rest(hook, settings, most, sent):
    settings.HEALTH_ALERTS_PER_MINUTE = most
    see(*map(problem, range(39)), problem("worst", Severity.CRITICAL))
    first, *_, last = posted(hook)
    assert (len(hook.received), first["name"]) == (sent, "worst" if sent < 40 else "0")
    assert not Alert.objects.filter(sent_at=None).exists()
    if most is None:
        assert last["title"] == "[default] SUMMARY: 30 more incidents (30 with a warning)"
        assert "\n- WARNING: 18 (Failed)\n- and 20 more\n" in last["text"]
        assert Alert.objects.filter(summarised=True).count() == 30


def test_what_comes_after_the_summary_waits_for_the_next_minute(hook, settings):
    settings.HEALTH_ALERTS_PER_MINUTE = 1
    see(*map(problem, "abc"))
    see(*map(problem, "abcde"))
    see(problem("e", Severity.CRITICAL))
    assert ([alert["kind"] for alert in posted(hook)], failing()) == (["opened", "summary"], [])
    a_minute_passes()
    see(problem("e", Severity.CRITICAL))
    assert posted(hook)[3]["title"] == "[default] SUMMARY: 5 more incidents (1 critical, 4 recovered)"
    assert not Alert.objects.filter(sent_at=None).exists()


def test_a_channel_that_is_down_gets_one_try_a_pass_and_no_flood_when_it_is_back(hook):
    hook.replies = [answer(500), answer(500), *[answer()] * 10, answer(500), answer()]
    for _ in range(2):
        see(*map(problem, range(30)))
    assert (len(hook.received), failing()) == (2, [(30, "127.0.0.1 answered 500 Internal Server Error")])
    for _ in range(2):
        retry_now()
        see(*map(problem, range(30)))
    *_, refused, taken = posted(hook)
    assert (len(hook.received), refused["kind"], refused["id"], failing()) == (14, "summary", taken["id"], [])


@pytest.mark.parametrize("typed", ["many", 0, -1, 2.5, [3], True])
def test_a_bound_that_is_no_number_is_named_and_stops_no_alert(settings, typed):
    settings.HEALTH_ALERTS_PER_MINUTE = typed
    assert [message.id for message in checks.run_checks(tags=["health"])] == ["teei.W104"]
    assert conf.alerts_per_minute() == 10


@pytest.mark.parametrize(("gap", "last"), [(channels.Slack.gap, "ok"), (0, "rate_limited")])
def test_slack_is_sent_one_message_a_second(slack, monkeypatch, gap, last):
    monkeypatch.setattr(channels.Slack, "gap", gap)
    see(*map(problem, "abcde"))
    assert (slack.answers[-1], len(slack.shown) == 5) == (last, last == "ok")


@pytest.mark.parametrize(("heeded", "requests"), [(True, 1), (False, 2)])
def test_retry_after_holds_every_alert_of_the_channel_for_that_long(slack, monkeypatch, heeded, requests):
    if not heeded:
        monkeypatch.setattr(channels, "retry_after", lambda reply: 0)
    slack.limit_for(120)
    see(problem("a"))
    see(problem("a"), problem("b"))
    assert slack.answers == ["rate_limited"] * requests
    if heeded:
        assert 100 < (Alert.objects.first().next_try_at - driver.now()).total_seconds() <= 120
        slack.closed_until = 0
        retry_now()
        see(problem("a"), problem("b"))
        assert slack.answers[1:] == ["ok", "ok"]


@pytest.mark.parametrize(
    ("word", "said", "tried_again"),
    [
        ("channel_is_archived", "410 Gone", True),
        ("no_service", "404 Not Found", True),
        ("rollup_error", "500 Internal Server Error", True),
        ("posting_to_general_channel_denied", "403 Forbidden", True),
        ("channel_not_found", "404 Not Found", False),
        ("invalid_payload", "400 Bad Request", False),
        ("action_prohibited", "403 Forbidden", False),
    ],
)
def test_slacks_refusal_is_shown_in_its_own_word_until_it_takes_a_message(slack, caplog, word, said, tried_again):
    slack.error = word
    see(problem("a"))
    assert failing() == [(1, f"127.0.0.1 answered {said}: {word}")]
    assert "verysecret" not in f"{caplog.text} {list(Alert.objects.values())}"
    assert Alert.objects.get().abandoned != tried_again
    slack.error = None
    if tried_again:
        retry_now()
        see(problem("a"))
    else:
        call_command("watchdog", "--test-alert", stdout=StringIO())
    assert (len(slack.shown), failing()) == (1, [])


@pytest.mark.parametrize("padding", range(5))
def test_a_long_alert_full_of_markup_is_one_message_in_slack_and_calls_on_nobody(slack, padding):
    see(problem("<!here> & <@U1>" * 50, reason="x" * padding + "<http://a.invalid|&&&&&&&&&&&&&&&&&&&&>" * 900))
    (shown,) = slack.shown
    assert (slack.mentions, "amp" in shown, "p;" in shown) == ([], False, False)
    assert shown.startswith("[default] WARNING: <!here> & <@U1>")
    assert shown.endswith(Cause.FAILED.advice)


def test_a_mail_server_gets_the_alert_whole_and_once_even_if_its_goodbye_fails(mail):
    mail.refusals["QUIT"] = "421 Going away"
    see(problem("Zoë\r\nBcc: eve@example.org", reason="é" * 1500 + "\n.\nend"))
    (letter,) = mail.received
    assert (letter.recipients, letter["Auto-Submitted"]) == (["ada@example.org"], "auto-generated")
    assert letter["Subject"].strip() == "[default] WARNING: Zoë Bcc: eve@example.org (Failed)"
    assert letter.get_content().replace("\r\n", "\n").startswith("é" * 1500 + "\n.\nend\nWhat to do: ")
    assert Alert.objects.get().sent_at


@pytest.mark.parametrize(("step", "said"), [("MAIL", "451 Later"), ("ada@example.org", "552 Full"), ("DATA", "554 No")])
def test_mail_that_is_refused_is_shown_and_sent_again_as_the_same_message(mail, step, said):
    mail.refusals[step] = said
    see(problem("a"))
    assert failing() == [(1, f"The mail server answered {said}")]
    mail.refusals.clear()
    retry_now()
    see(problem("a"))
    assert (len(mail.received), len({letter["Message-ID"] for letter in mail.offered}), failing()) == (1, 1, [])


def test_a_failed_test_alert_shows_until_its_channel_is_taken_out(mail, settings):
    see()
    mail.stop()
    with suppress(CommandError):
        call_command("watchdog", "--test-alert", stdout=StringIO())
    assert [error.partition(":")[0] for _, error in failing()] == ["ConnectionRefusedError"]
    settings.HEALTH_ALERT_EMAILS = []
    see()
    assert (failing(), incident_pages.watchdog(driver.now())["no_channel"]) == ([], True)


def test_an_alert_about_many_jobs_gives_their_number_and_a_summary_keeps_a_reminders_urgency(hook):
    see(replace(problem("Beat", Severity.CRITICAL), affected=tuple(f"t{n:04}" for n in range(2000))))
    assert "It holds up 2,000 jobs.\nHeld up: 't0000', " in posted(hook)[0]["text"]
    alert = Alert.objects.get()
    assert not messages.summary([alert]).is_urgent
    alert.message |= {"kind": "reminder", "reminder": 1}
    assert messages.summary([alert]).is_urgent
