import pytest
from django.core import checks

from teei.jobs.models import Run
from teei.jobs.policies import lanes
from tests.limits.tasks import index, push


def complaints():
    return [message.msg for message in checks.run_checks(tags=["jobs"]) if message.id == "teei.E001"]


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("10/s", "10/s"),
        ("600/MIN", "600/min"),
        ("10/m", "10/min"),
        (" 1000 Per  Hour\n", "1,000/h"),
        ("1,000 an hour", "1,000/h"),
        ("10_000 / day", "10,000/d"),
        ("1 every 5 seconds", "1/5 s"),
        ("100/15min", "100/15 min"),
    ],
)
def test_a_rate_reads_as_people_write_it(lane, typed, shown):
    lane(Rate=typed, rate_each=shown)
    assert (str(lanes.of("crm").rate), lanes.of("crm").rate_each, complaints()) == (shown, lanes.of("crm").rate, [])


@pytest.mark.parametrize("typed", [10, "10", "0/s", "0.5/s", "1,5/s", "10/ms", "10/month", "-1/s", "1/0s", "", "ten/s"])
def test_any_other_rate_is_named(lane, typed):
    lane(rate=typed)
    (found,) = complaints()
    assert found.startswith(f"In JOBS_LANES['crm']: rate is {typed!r}; it must be a whole number of starts")


@pytest.mark.parametrize(("limits", "words"), [({"seat_each": 1}, "Did you mean 'seats_each'?"), ({}, "no limit")])
def test_a_lane_that_cannot_be_read_is_named_and_starts_nothing(worker, lane, limits, words):
    lane(**limits)
    assert words in complaints()[0]
    push.enqueue("a")
    assert worker.run_due() == []
    lane(seats=1)
    assert worker.run_due() == ["succeeded"]


@pytest.mark.parametrize(
    ("task", "options", "words"),
    [
        (index, {"partition": 7}, "has none. Give it one"),
        (push, {"partition": "x" * 201}, "up to 200"),
        (push, {"partition": "a\0b"}, "in one line"),
        (push, {"partition": object()}, "partition= takes a key"),
        (index, {"priority": 101}, "from -100 to 100"),
        (index, {"priority": "high"}, "from -100 to 100"),
        (index, {"key": 1, "debounce": 1}, "cannot go together"),
        (index, {"debounce": ""}, "debounce= takes a key"),
    ],
)
def test_bad_options_are_refused_and_nothing_is_stored(db, task, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        task.using(**options).enqueue("a")
    assert not Run.objects.exists()
