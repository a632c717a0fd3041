"""`previous_names` carries keys, history and queued messages through a rename."""

from celery import current_app

from teei.jobs import job, registry
from teei.jobs.ledger.opening import Draft, open_keyed
from teei.jobs.models import Alias, Key, Marker, Origin, Run
from teei.jobs.policy import Policy
from tests.club import tasks
from tests.club.models import Note


@job(name="club.greet", previous_names=["club.hello"])
def greet(run, key):
    return run.once(key, Note.write, key)


def effects_after_the_old_name_took_the_key():
    tasks.keyed("a")
    Key.objects.update(job="club.hello")
    greet("a")
    return Note.texts()


def test_effect_keys_follow(db):
    assert effects_after_the_old_name_took_the_key() == ["a"]


def test_without_previous_names_the_effect_happens_again(db, settings):
    settings.JOBS_TASKS = {"club.greet": {"previous_names": []}}
    assert effects_after_the_old_name_took_the_key() == ["a", "a"]


def test_keys_stay_after_previous_names_is_dropped(db, settings):
    greet("a")
    settings.JOBS_TASKS = {"club.greet": {"previous_names": []}}
    assert greet("a") is False


def test_keys_taken_before_previous_names_was_added_are_merged(db, settings):
    settings.JOBS_TASKS = {"club.greet": {"previous_names": []}}
    greet("a")
    settings.JOBS_TASKS = {}
    assert greet("a") is False


def enqueue_as_old_code(key):
    return open_keyed(Draft(Policy("club.hello"), Origin.ENQUEUE, '[["x"],{}]'), key)


def test_old_and_new_code_share_enqueue_keys_in_a_rolling_deploy(db):
    assert greet.using(key="one").enqueue("x").id == enqueue_as_old_code("one")
    assert enqueue_as_old_code("two") == greet.using(key="two").enqueue("x").id


def test_a_message_queued_under_the_old_name_runs_and_its_history_follows(worker):
    run_id = enqueue_as_old_code("one")
    worker.send()
    message = worker.fetch()
    assert (message["headers"]["task"], worker.deliver(message)) == ("club.hello", "SUCCESS")
    assert Run.objects.get(job__in=Alias.family("club.greet")).pk == run_id
    assert Marker.objects.get().subject == Marker.of_job("club.greet")
    assert "club.hello" in current_app.tasks.keys() - registry.jobs().keys()
