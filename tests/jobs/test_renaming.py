"""`previous_names` carries keys, history and queued messages through a rename."""

from teei.jobs.models import Key
from tests.club import tasks
from tests.club.models import Note
from tests.jobs.examples import enqueue_as_old_code, greet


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


def test_old_and_new_code_share_enqueue_keys_in_a_rolling_deploy(db):
    assert greet.using(key="one").enqueue("x").id == enqueue_as_old_code("one")
    assert enqueue_as_old_code("two") == greet.using(key="two").enqueue("x").id
