from functools import partial

import pytest
from django.core import mail

from teei.jobs.testing import assert_once, enqueued, once, published
from tests.club.models import Member, Note
from tests.jobs.testing import examples

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.usefixtures("two_members")]

notes = Note.objects.count


def letters():
    return len(mail.outbox)


def tasks():
    return len(published())


def account(a_job, count=notes, expected=2, **options):
    with pytest.raises(AssertionError) as failure:
        assert_once(a_job, count=count, expected=expected, **options)
    print(failure.value)
    return " ".join(str(failure.value).split())


def named(value):
    return getattr(value, "__name__", "")


@pytest.mark.parametrize(
    ("a_job", "count", "options"),
    [
        (examples.with_once, notes, {}),
        (examples.with_a_sweep, notes, {}),
        (examples.with_a_sweep, notes, {"kwargs": {"concurrency": 2, "on_error": "continue"}}),
        (examples.with_batches, notes, {}),
        (examples.with_a_conditional_update, notes, {}),
        (examples.with_row_locks, notes, {}),
        (examples.with_claims, notes, {}),
        (examples.with_a_unique_constraint, notes, {"control": examples.checking_then_inserting}),
        (examples.with_the_outbox, letters, {"follow": True}),
        (examples.with_the_outbox, lambda: len(enqueued()), {}),
        (examples.fanning_out, tasks, {"follow": True}),
        (examples.at_most_once, letters, {}),
    ],
    ids=named,
)
def test_a_right_job_passes_with_its_control_and_leaves_the_effects_of_one_run(a_job, count, options):
    assert_once(a_job, count=count, expected=2, **options)
    assert count() == 2


@pytest.mark.parametrize(
    ("a_job", "count", "fault", "advice"),
    [
        (examples.checking_then_inserting, notes, "doubled an effect in this scenario: two runs at once", "A check"),
        (examples.checking_then_inserting_atomically, notes, "doubled an effect in this scenario: two runs", "A check"),
        (examples.key_before_effect, notes, "lost an effect in this scenario: a crash just after commit 1", "inside"),
        (examples.key_names_the_run, notes, "doubled an effect in this scenario: one run, then", "never the delivery"),
        (examples.key_names_the_attempt, notes, "doubled an effect in this scenario: a crash", "the key '"),
        (examples.sweeping_without_a_key, notes, "doubled an effect in this scenario: one run, then", "a key that"),
        (examples.mailing_inside, letters, "doubled an effect in this scenario: a crash just before", "send_mail("),
        (examples.mailing_inside, notes, "can double an effect that `count` does not see", "send_mail("),
        (examples.mailing_on_commit, letters, "lost an effect in this scenario: a crash just after", "on_commit"),
        (examples.publishing_inside, tasks, "doubled an effect in this scenario: a crash just before", "send_task("),
        (examples.publishing_inside, notes, "can double an effect that `count` does not see", "send_task("),
        (examples.tidying_up_in_finally, notes, "lost an effect in this scenario: a crash just after", "inside"),
    ],
    ids=named,
)
def test_a_wrong_job_fails_with_the_scenario_and_what_to_do(a_job, count, fault, advice):
    text = account(a_job, count)
    assert text.startswith(f"{a_job.name} {fault}")
    assert advice in text
    assert "(examples.py:" in text


def test_the_account_tells_what_happened_in_order():
    key = Member.objects.earliest("pk").pk
    text = account(examples.key_before_effect)
    steps = ["Expected 2, but counted 1.", f"asks for the key '{key}'", "run commits", "CRASHES", "is retried"]
    assert [text.index(step) for step in steps] == sorted(text.index(step) for step in steps)


def test_a_count_that_cannot_see_a_double_proves_nothing():
    different = Note.objects.values("text").distinct().count
    assert "proves nothing: it passes with the guards off" in account(examples.with_once, different)
    assert_once(examples.with_once, count=different, expected=2, control=False)


def test_a_guard_that_cannot_be_switched_off_is_not_taken_for_proof():
    assert "such as a unique constraint" in account(examples.with_a_unique_constraint)


def test_a_count_of_what_was_only_enqueued_is_pointed_to_follow():
    assert "pass follow=True" in account(examples.with_the_outbox, letters)


def test_a_count_may_be_any_value_and_reset_clears_what_the_database_does_not_hold(monkeypatch):
    greeted = []
    monkeypatch.setattr(examples, "greet", lambda member: greeted.append(member.name))
    text = account(examples.with_once, partial(sorted, greeted), ["a", "b"], reset=greeted.clear)
    assert "doubled an effect in this scenario: a crash just before commit 1" in text
    assert "counted ['a', 'a', 'b']" in text


def test_an_error_in_a_plain_run_is_raised_as_it_is():
    with pytest.raises(RuntimeError, match="as asked"):
        assert_once(examples.reporting, count=notes, expected=0, kwargs={"fail": True})


def test_too_many_commits_are_refused_at_once(monkeypatch):
    monkeypatch.setattr(once, "MOST_COMMITS", 1)
    with pytest.raises(ValueError, match="commits 2 times here"):
        assert_once(examples.with_once, count=notes, expected=2)


def test_a_number_in_place_of_a_function_is_refused():
    with pytest.raises(TypeError, match="must be a function"):
        assert_once(examples.with_once, count=notes(), expected=2)


@pytest.mark.django_db(transaction=False)
def test_a_test_that_cannot_commit_is_told_how_to():
    with pytest.raises(RuntimeError, match=r"django_db\(transaction=True\)"):
        assert_once(examples.with_once, count=notes, expected=2)
