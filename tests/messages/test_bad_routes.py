"""A route that is unusual works, and one that is broken stops only its own run."""

from contextlib import nullcontext
from datetime import timedelta

import pytest
from celery.schedules import crontab
from kombu import Exchange, Queue

from teei.jobs.models import Cursor, Node, Origin, Run, Ticket
from tests.club.models import Note
from tests.club.tasks import keyed, note, plain
from tests.jobs.examples import fire, minute, outcomes, row, seated, t
from tests.support import driver
from tests.support.engine import SimulatedBeat, entry


def by_text(name, args, kwargs, options, **_):
    return {"queue": kwargs["text"]}


def fire_once(**entries):
    SimulatedBeat(entries).tick(minute(0)).tick(minute(1))


def test_an_enqueued_run_goes_where_a_router_that_reads_its_arguments_says(worker, configure):
    configure(task_routes=[by_text])
    handle = note.enqueue(text="acme")
    assert Ticket.objects.get().queue == "acme"
    worker.lose_messages()
    assert worker.replace_lost_messages() == 1
    assert (worker.run_due("acme"), handle.outcome) == (["succeeded"], "succeeded")


@pytest.mark.parametrize("task", [note, plain])
def test_a_slot_has_no_queue_until_a_router_that_reads_its_arguments_has_chosen(worker, configure, task):
    configure(task_routes=[by_text])
    fire(task, kwargs={"text": "acme"})
    assert Ticket.objects.get().queue == ""
    worker.send()
    assert Ticket.objects.values_list("queue", "send_error").get() == ("acme", "")
    assert worker.run_due("acme") == ["succeeded"]


def test_a_router_that_raises_is_the_error_of_whoever_enqueues(worker, configure):
    configure(task_routes=[by_text])
    with pytest.raises(KeyError, match="text"):
        note.enqueue()
    assert not Run.objects.exists()


@pytest.mark.parametrize("guarded", [True, False])
def test_a_router_that_raises_for_one_slot_holds_up_no_other(worker, configure, remove_guard, guarded):
    configure(task_routes=[by_text])
    fire_once(bad=entry(crontab(), note), good=entry(crontab(), note, kwargs={"text": "acme"}))
    if not guarded:
        remove_guard("reporting a bad message")
    with nullcontext() if guarded else pytest.raises(KeyError):
        worker.send()
    assert worker.run_due("acme") == (["succeeded"] if guarded else [])
    assert Ticket.objects.get(cursor__name="bad").send_error == ("KeyError: 'text'" if guarded else "")


def test_a_slot_whose_router_failed_once_is_tried_again(worker, configure):
    answers = iter([ConnectionError("the directory is away")])

    def router(*_, **__):
        if error := next(answers, None):
            raise error

    configure(task_routes=[router])
    fire(note)
    assert worker.run_due() == []
    assert list(driver.states().values()) == [("blocked", "unsendable")]
    driver.try_unsendable_again()
    assert Ticket.objects.get().send_error == ""
    assert worker.run_due() == ["succeeded"]


@pytest.mark.parametrize("lane", [None, "pair"])
def test_runs_that_cannot_be_sent_do_not_keep_their_jobs_room(worker, configure, settings, lane):
    settings.JOBS_TASKS = {note.name: {"lane": lane, "overlap": True}}
    configure(task_routes=[by_text])
    driver.store(note, 16, Origin.BACKFILL)
    driver.store(note, 1, Origin.BACKFILL)
    Run.objects.filter(ticket=Ticket.objects.latest("due_at")).update(arguments='[[], {"text": "acme"}]')
    for _ in range(9):
        worker.send()
        worker.age_messages(3)
    assert worker.run_due("acme") == ["succeeded"]
    assert list(Ticket.objects.values_list("send_error", flat=True)) == ["KeyError: 'text'"] * 16


def test_a_run_whose_stored_queue_is_gone_is_reported_and_the_rest_go_on(worker, configure):
    stranded = keyed.apply_async(["stranded"], queue="retired", countdown=-1)
    driver.store(note, 3)
    configure(task_queues=[Queue("celery")], task_create_missing_queues=False)
    assert worker.run_due() == ["succeeded"] * 3
    assert driver.states() == {stranded.id: ("blocked", "unsendable")}
    assert Ticket.objects.get().send_error == "LookupError: The queue 'retired' is not in task_queues."

    configure(task_queues=[Queue("celery"), Queue("retired")])
    driver.try_unsendable_again()
    assert worker.run_due("retired") == ["succeeded"]


@pytest.mark.parametrize("guarded", [True, False])
@pytest.mark.parametrize("options", [{"compression": "unknown"}, {"queue": "taken"}], ids=["compression", "name"])
def test_a_message_that_cannot_be_published_is_not_taken_for_an_outage(worker, broker, remove_guard, options, guarded):
    if not guarded and "compression" in options and KeyError not in keyed.app.connection_for_write().connection_errors:
        pytest.skip("This Kombu does not take it for an error of the connection, so it needs no guard.")
    broker.set("taken", "by a cache in the same Redis")
    bad = [keyed.apply_async([key], countdown=-1, **options) for key in "ab"]
    driver.store(note, 3)
    if not guarded:
        remove_guard("telling a bad message from an outage")
        with pytest.raises(driver.BrokerDown):
            worker.send()
        return
    assert worker.run_due() == ["succeeded"] * 3
    assert worker.replace_lost_messages() == 0
    assert driver.states() == {handle.id: ("blocked", "unsendable") for handle in bad}


def test_a_slot_whose_row_names_a_missing_queue_is_reported_and_the_rest_go_on(worker, configure):
    configure(task_queues=[Queue("celery")], task_create_missing_queues=False)
    fire_once(bad=entry(crontab(), plain, options={"queue": "retired"}), good=entry(crontab(), plain))
    assert worker.run_due() == ["succeeded"]
    assert "retired" in Cursor.objects.get(name="bad").problem


@pytest.mark.parametrize(
    "start", [note.enqueue, lambda: fire(note), lambda: fire(plain)], ids=["enqueued", "slot", "plain slot"]
)
@pytest.mark.parametrize("routes", [{"*": {"priority": 3}}, [lambda *_, **__: {"priority": 3}]], ids=["map", "router"])
def test_a_route_with_no_queue_leads_to_the_default_one(worker, configure, routes, start):
    configure(task_routes=routes)
    start()
    worker.send()
    assert Ticket.objects.get().queue == "celery"
    assert worker.run_due("celery\x06\x163") == ["succeeded"]


@pytest.mark.parametrize("task", [note, plain])
@pytest.mark.parametrize("declared", [True, False])
def test_a_slow_queue_behind_an_exchange_gets_one_message(worker, broker, configure, declared, task):
    if declared:
        configure(task_queues=[Queue("celery"), Queue("videos", Exchange("media"), "media.video")])
    broker.sadd("_kombu.binding.media", "media.video\x06\x16\x06\x16videos")
    row(task=task, exchange="media", routing_key="media.video")
    SimulatedBeat().tick(t("10:00"))
    worker.register(queues=["celery", "videos"])
    worker.send()
    assert [worker.replace_lost_messages(600, backstop=True) for _ in range(3)] == [0, 0, 0]
    assert (broker.llen("videos"), Ticket.objects.get().sends) == (1, 1)
    worker.drain("videos")
    assert outcomes() == ["succeeded"]


@pytest.mark.parametrize("fate", ["killed", "dropped"])
def test_a_message_that_is_lost_behind_an_undeclared_exchange_is_replaced(worker, broker, fate):
    broker.sadd("_kombu.binding.media", "media.video\x06\x16\x06\x16videos")
    row(task=note, exchange="media", routing_key="media.video")
    SimulatedBeat().tick(t("10:00"))
    worker.send()
    message = worker.fetch("videos")
    worker.register(queues=["videos"], holds=[message], reached=dict([message["headers"]["teei_sent"]]))
    assert worker.replace_lost_messages(20) == 0
    changes = {"last_seen": driver.now() - timedelta(seconds=9), "name": "dead"} if fate == "killed" else {"holds": []}
    Node.objects.update(**changes)
    assert worker.replace_lost_messages(20) == 1
    assert worker.run_due("videos") == ["succeeded"]


@pytest.mark.parametrize("origin", [Origin.ENQUEUE, Origin.BACKFILL], ids=["a backlog", "a dead queue"])
def test_a_run_that_waits_for_its_router_is_not_starved_by_its_jobs_other_messages(worker, configure, origin):
    worker.register(queues=["busy", "acme"])
    configure(task_routes=[by_text])
    driver.store(note, 16, origin)
    Ticket.objects.update(queue="busy" if origin == Origin.ENQUEUE else "dead", sent_at=driver.now())
    worker.age_messages(3)
    driver.store(note, 1, Origin.BACKFILL)
    Run.objects.update(arguments='[[], {"text": "acme"}]')
    assert worker.run_due("acme") == ["succeeded"]


@pytest.mark.parametrize("queues", [None, ["acme"]], ids=["no worker", "a busy worker"])
def test_a_backlog_that_waits_for_its_router_stays_in_the_database(worker, broker, configure, queues):
    if queues:
        worker.register(queues)
    configure(task_routes=[by_text])
    driver.store(note, 40, Origin.BACKFILL)
    Run.objects.update(arguments='[[], {"text": "acme"}]')
    for _ in range(2):
        worker.send()
        worker.age_messages(3)
    assert broker.llen("acme") == 16


@pytest.mark.parametrize(("guarded", "done"), [(True, 5), (False, 0)])
def test_a_lanes_runs_on_a_dead_queue_do_not_starve_those_on_a_live_one(worker, broker, remove_guard, guarded, done):
    if not guarded:
        remove_guard("shares of a lane")
    worker.register()
    for _ in range(4):
        seated.apply_async(["stranded"], queue="dead")
    for _ in range(5):
        seated.enqueue("live")
    worker.age_messages(3)
    worker.drain()
    assert (Note.texts(), broker.llen("dead")) == (["live"] * done, 2)
