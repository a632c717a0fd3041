"""Silences, notes and failing channels, as operators meet them."""

import html
import re
from datetime import UTC, datetime, timedelta

import pytest
from django.contrib.auth.models import User

from teei.health import incidents
from teei.health.models import Incident
from teei.health.watchdog import tracking
from teei.jobs.errors import Refused
from teei.jobs.models import Action
from tests.health.admin import jobs
from tests.health.admin.helpers import open_incident, schedule, url, words
from tests.health.watching import posted, retry_now
from tests.jobs.outbox.servers import answer
from tests.support import driver
from tests.support.controls import must_fail
from tests.support.forms import confirm


@pytest.fixture
def operator(staff):
    def named(name):
        client = staff("view_run", "view_incident", "handle_incident")
        User.objects.filter(pk=client.session["_auth_user_id"]).update(username=name)
        return client

    return named


@pytest.fixture
def beat(scene, watch):
    """Stops or starts beat so many seconds from now, and returns the alerts of the pass that follows."""
    start = driver.now() - timedelta(seconds=20)
    scene.start(start)

    def at(seconds, alive):
        if not alive:
            scene.stop_beat()
        elif not scene.beat:
            scene.restart_beat()
        time = start + timedelta(seconds=20 + seconds)
        heard = watch.at(time)
        retry_now()  # The scene is ahead of the database, by whose clock its alerts fall due.
        return [kind for kind, _ in heard + watch.at(time)]

    return at


def ask(client, verb, incident):
    return client.get(url(f"incident_{verb}", id=incident.pk))


def do(client, verb, incident, **typed):
    return words(confirm(client, ask(client, verb, incident), **typed))


def test_a_silence_shows_after_the_recovery_and_once_lifted_swallows_nothing(beat, operator, staff):
    ada = operator("Ada")
    beat(0, alive=False)
    assert "Silenced 'Beat' until " in do(ada, "silence", Incident.objects.get(), hours=168)
    assert beat(1, alive=True) == []
    page = ada.get(url("overview"))
    assert "Beat (No owner) is silenced by Ada; that ends in 7 d. It has recovered" in words(page)
    onlooker = words(staff("view_run").get(url("overview")))
    assert ("Alerts about 1 problem are silenced." in onlooker, "Ada" in onlooker) == (True, False)
    (lift,) = re.findall(r'href="([^"]*unsilence/\?id=\d+)', page.text)
    after = words(confirm(ada, ada.get(lift)))
    assert ("Unsilenced 'Beat'." in after, "is silenced" in after) == (True, False)
    assert beat(20, alive=False) == ["opened"]


def test_a_late_unsilence_lifts_the_silence_that_the_next_outage_took_along(beat, operator):
    ada = operator("Ada")
    beat(0, alive=False)
    do(ada, "silence", Incident.objects.get(), hours=8, why="moving house")
    asked = ask(ada, "unsilence", Incident.objects.get())
    assert beat(1, alive=True) + beat(20, alive=False) == []
    assert words(ada.get(url("incident_changelist", show="silenced"))).count("moving house") == 1
    confirm(ada, asked)
    assert not Incident.objects.exclude(silenced_until=None).exists()
    assert beat(21, alive=False) == ["opened"]


def test_the_end_of_a_silence_is_given_in_the_zone_of_the_page(worker, admin_client, settings):
    settings.TIME_ZONE = "Asia/Tokyo"
    assert re.search(
        "Silenced 'Beat' until [-: 0-9]+ JST", do(admin_client, "silence", open_incident("owner", "Beat"), hours=1)
    )


def test_many_silences_are_counted_and_listed_on_a_page_of_their_own(worker, admin_client):
    for number in range(8):
        open_incident(f"job:{number}", f"n{number}", silenced_until=driver.now() + timedelta(hours=number))
    assert "2 more silences" in words(admin_client.get(url("overview")))
    assert len(admin_client.get(url("incident_changelist", show=" Silenced")).context["page"]) == 7


def test_each_note_stays_with_its_author(worker, operator):
    ada, bo, incident = operator("Ada"), operator("Bo"), open_incident("owner", "Beat", note="from before")
    do(ada, "acknowledge", incident, why="on it")
    do(ada, "silence", incident, hours=1)
    assert "still acknowledged by Ada, so no reminder" in do(bo, "unsilence", incident, why="<b>too {soon}")
    assert "already acknowledged by Ada" in do(bo, "acknowledge", incident, why="me too")
    text = re.sub(r" (now|\d+ s ago)", "", words(ada.get(url("incident_changelist"))))
    assert (
        "Acknowledged by Ada. An unsigned note: from before Ada acknowledged it: on it "
        "Bo unsilenced it: <b>too {soon} Bo acknowledged it: me too"
    ) in text


def test_doing_it_again_changes_nothing_and_says_what_is_true(worker, operator):
    ada, bo, incident = operator("Ada"), operator("Bo"), open_incident("owner", "{Beat}")
    do(ada, "acknowledge", incident, why="on it")
    do(ada, "silence", incident, hours=168)
    stored = list(Incident.objects.values()), Action.objects.count()
    assert "already acknowledged by Ada" in do(ada, "acknowledge", incident, why=" on it ")
    assert re.search("already silenced by Ada until .*, and that silence stays", do(bo, "silence", incident, hours=1))
    assert (list(Incident.objects.values()), Action.objects.count()) == stored
    late = ask(bo, "unsilence", incident)
    do(ada, "unsilence", incident)
    assert "is not silenced" in words(confirm(bo, late))


@pytest.mark.parametrize("guarded", [True, False])
def test_a_late_answer_neither_mutes_what_got_worse_nor_lifts_a_newer_silence(worker, operator, remove_guard, guarded):
    if not guarded:
        remove_guard("acting on what was shown")
    ada, incident = operator("Ada"), open_incident("owner", "Beat", severity="warning")
    do(ada, "silence", incident, hours=1)
    late = [ask(ada, verb, incident) for verb in ("acknowledge", "unsilence")]
    Incident.objects.update(severity="critical")
    do(operator("Bo"), "silence", incident, hours=8)
    for page in late:
        confirm(ada, page)
    assert Incident.objects.values_list("acknowledged_by", "silenced_by").get() == (
        ("", "Bo") if guarded else ("Ada", "")
    )


@pytest.mark.parametrize("guarded", [True, False])
def test_a_late_silence_of_one_task_does_not_cover_those_that_have_joined_it(worker, operator, remove_guard, guarded):
    guarded or remove_guard("acting on what was shown")
    ada = operator("Ada")
    late = ask(ada, "silence", open_incident("cursor:1", "acme"))
    Incident.objects.update(key="shared:1", shared_key="shared:1", name="sync")
    confirm(ada, late, hours=1)
    assert ("covers every periodic task of the job" in words(ada.get(url("overview")))) != guarded


def test_a_short_outage_that_recurs_lasted_as_long_as_it_did(beat, watch, admin_client):
    assert beat(0, False) + beat(10, True) + beat(30, False) + beat(87, True) == ["opened", "recovered", "opened"]
    assert beat(87 + tracking.CALM.total_seconds(), True) == ["recovered"]
    assert posted(watch.hook)[-1]["reason"].startswith("It lasted 57 s, from ")
    assert re.findall(r'"Lasted">([^<]*)', admin_client.get(url("incident_changelist")).text) == ["57 s", "10 s"]


def test_the_overview_says_that_alerts_fail(beat, watch, web, settings, admin_client):
    watch.hook.replies = [answer(503)]
    beat(0, alive=False)
    text = words(admin_client.get(url("overview")))
    assert "Alerts are failing, so nobody is told." in text
    assert f"Webhook at 127.0.0.1:{watch.hook.port} has not taken 1 alert" in text
    assert "but alerts are failing" in text
    settings.HEALTH_ALERT_WEBHOOKS += [web.url]
    beat(1, alive=False)
    assert "Alerts are failing on 1 channel." in words(admin_client.get(url("overview")))
    beat(2, alive=True)
    assert "The jobs are fine, but alerts are failing" in words(admin_client.get(url("overview")))


def test_the_overview_names_a_shared_cause_once_and_leads_to_its_tasks(settings, worker, admin_client):
    schedule(settings, worker, dict.fromkeys("abcd", jobs.broken), hours=1)
    page = admin_client.get(url("overview"))
    assert words(page).partition("Scheduler")[0].count("RuntimeError") == 1
    (query,) = re.findall(r'href="([^"#]*)#jobs">List them', page.text)
    assert [verdict.name for verdict, *_ in admin_client.get(html.unescape(query)).context["rows"]] == list("abcd")


def test_no_time_duration_or_note_gives_an_error_page(worker, admin_client):
    incident = open_incident("owner", "Beat", cause="of a later release")
    for hours, why in (("", ""), ("9" * 400, ""), ("1e3", ""), ("1", "\0"), ("1", "x" * 5000), ("-1", "")):
        page = admin_client.post(url("incident_silence", id=incident.pk), {"hours": hours, "why": why})
        assert (page.status_code, bool(page.context["form"].errors)) == (200, True)
    for until in (end.replace(tzinfo=zone) for end in (datetime.min, datetime.max) for zone in (None, UTC)):  # noqa: DTZ901
        with pytest.raises(Refused, match="Give a"):
            incidents.silence(incident.pk, until=until, who="Ada")
    incidents.acknowledge(incident.pk, who="\ud800", why="\0\ud800" * 2000)
    assert admin_client.get(url("incident_changelist", page="\0", show="\0")).status_code == 200


CONTROLS = {
    "silences that outlast an incident": (
        "models.Incident.silences",
        lambda now: Incident.here().filter(closed_at=None, silenced_until__gt=now),
        test_a_silence_shows_after_the_recovery_and_once_lifted_swallows_nothing,
    ),
    "signing notes": (
        "models.Incident.signed_notes",
        property(lambda self: [{**note, "at": None, "who": self.acknowledged_by} for note in self.notes]),
        test_each_note_stays_with_its_author,
    ),
    "ending when it cleared": (
        "models.Incident.ended_at",
        property(lambda self: self.closed_at),
        test_a_short_outage_that_recurs_lasted_as_long_as_it_did,
    ),
    "failing channels": ("admin.incidents._failing_channels", lambda _: [], test_the_overview_says_that_alerts_fail),
}


@pytest.mark.parametrize("guard", CONTROLS)
def test_without_a_guard_the_pages_mislead(worker, monkeypatch, request, guard):
    target, stand_in, test = CONTROLS[guard]
    monkeypatch.setattr(f"teei.health.{target}", stand_in)
    must_fail(test, request)
