"""The examples in docs/how-to.md and the pages that it leads to, run as they are printed."""

import re
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import ModuleType
from unittest import mock

import pytest
from asgiref.sync import async_to_sync
from celery import current_app
from django.core import mail
from django.db import connection
from django.test.utils import isolate_apps

from teei.jobs import ChildFailed, conf, job
from teei.jobs.models import Run, Ticket
from teei.jobs.testing import assert_once, enqueued, run_job
from tests.support.engine import SimulatedBeat, at, clock_at

DOCS = Path(__file__).parents[2] / "docs"
HOW_TO = "".join(
    DOCS.joinpath(f"{name}.md").read_text() for name in ("how-to", "sweeps", "enqueuing", "limits", "speed", "upkeep")
)
TESTING, FLOWS, ASYNC = (DOCS.joinpath(f"{name}.md").read_text() for name in ("testing", "flows", "async"))
(DIGESTS,) = re.findall(r"```python\n# club/tasks.py.*?```", DOCS.joinpath("schedules.md").read_text(), re.DOTALL)
NOON = datetime(2030, 1, 7, 12, tzinfo=UTC)

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture(scope="module")
def manual():
    """One module that stands for every file of the examples' project."""
    club, known = ModuleType("club"), set(current_app.tasks)
    club.bank, club.video = mock.Mock(), mock.Mock()
    modules = dict.fromkeys(["club", "club.models", "club.tasks", "club.tests"], club)
    with pytest.MonkeyPatch.context() as patch, isolate_apps("tests.club"):
        for name, module in modules.items():
            patch.setitem(sys.modules, name, module)
        for code in re.findall(r"```python\n(.*?)```", HOW_TO + TESTING + FLOWS + ASYNC + DIGESTS, re.DOTALL):
            path = re.match(r"# (\S+)\.py\n", code)[1]
            # A model has to be in an installed app.
            club.__name__ = "tests.club.manual" if path == "club/models" else path.replace("/", ".")
            exec(compile(code, f"{path}.py", "exec"), vars(club))
    yield club
    for name in set(current_app.tasks) - known:
        current_app.tasks.unregister(name)


@pytest.fixture
def club(manual, transactional_db, settings):
    for name in ("JOBS_LANES", "JOBS_HISTORY_DAYS", "JOBS_KEY_DAYS"):
        setattr(settings, name, getattr(manual, name))
    manual.bank.reset_mock(side_effect=True)
    with connection.schema_editor() as editor:
        editor.create_model(manual.Booking)
        editor.create_model(manual.Entry)
    yield manual
    with connection.schema_editor() as editor:
        editor.delete_model(manual.Entry)
        editor.delete_model(manual.Booking)


def book(club, *hours, **fields):
    starts = [NOON + timedelta(hours=hour) for hour in hours]
    return club.Booking.objects.bulk_create(
        club.Booking(email=f"demo{hour}@example.org", starts_at=start, **fields)
        for hour, start in zip(hours, starts, strict=True)
    )


@pytest.mark.parametrize(("name", "entries"), [("open_month", 1), ("charge_dues", 2), ("count_lessons", 1)])
def test_a_keyed_example_takes_effect_once(club, name, entries):
    book(club, 1, 2)
    assert_once(getattr(club, name), slot=NOON, count=club.Entry.objects.count, expected=entries)


def test_a_hold_is_released_once_and_later(club):
    booking = club.hold("demo@example.org", NOON)
    (waiting,) = enqueued(club.release)
    assert waiting.slot - Run.objects.get().created_at == timedelta(minutes=15)
    assert not club.release.using(key=booking.pk).enqueue(booking.pk).created
    assert_once(club.release, args=waiting.args, count=club.Entry.objects.count, expected=1)


def test_reviews_are_asked_for_fifty_at_a_time_oldest_first(club):
    book(club, *range(-1, -53, -1))
    assert run_job(club.ask_for_reviews, slot=NOON).result["left_over"] == 2
    run_job(club.ask_for_reviews, slot=NOON, follow=True)
    assert [message.to for message in mail.outbox] == [["demo-2@example.org"], ["demo-1@example.org"]]


def test_a_payment_that_cannot_be_checked_degrades_the_run(club):
    bad, *_ = book(club, 1, 2, 3)
    club.bank.status.side_effect = lambda pk, timeout: 1 / (pk - bad.pk)
    run = run_job(club.check_payments)
    assert (run.outcome, run.result["failed"], club.Entry.objects.count()) == ("degraded", 1, 2)


def test_each_booking_gets_one_room_though_a_crash_repeats_the_call(club):
    book(club, 1, 2)
    club.video.create_room.side_effect = lambda idempotency_key, timeout: f"https://example.org/{idempotency_key}"
    rooms = club.Booking.objects.exclude(video_url="").values("video_url").distinct()
    assert_once(club.create_rooms, count=rooms.count, expected=2, control=False)


def test_the_lane_example_runs_in_its_lane(club, worker):
    book(club, 1, state="released"), book(club, 2)
    club.drop_released.enqueue()
    assert Ticket.objects.get().lane in club.JOBS_LANES
    worker.run_due()
    assert club.Booking.objects.get().state == "held"


def test_only_the_last_move_is_announced(club):
    (booking,) = book(club, 1)
    for hours in (2, 3):
        club.move(booking, NOON + timedelta(hours=hours))
    (waiting,) = enqueued(club.announce)
    run_job(club.announce, args=waiting.args)
    assert club.Entry.objects.get().text == "Moved to 15:00"


def test_all_holds_are_released_once_and_an_urgent_one_first(club, worker):
    *_, last = book(club, *range(40))
    assert [sum(each.created for each in club.release_all()) for _ in range(2)] == [40, 0]
    club.release_now(last)
    worker.run_due()
    assert list(club.Entry.objects.order_by("pk").values_list("booking", flat=True)).index(last.pk) < 39


def test_a_customers_payments_are_checked_in_order(club, worker):
    bookings = book(club, 1) + book(club, 1)
    club.Booking.objects.filter(pk=bookings[1].pk).update(starts_at=NOON)
    club.bank.status.side_effect = lambda pk, timeout: "paid"
    club.check_payments_of(bookings[0].email)
    worker.run_due()
    assert [call.args[0] for call in club.bank.status.call_args_list] == [bookings[1].pk, bookings[0].pk]


def test_a_refund_whose_worker_dies_is_left_to_a_person(club, worker):
    (booking,) = book(club, 1)
    club.bank.refund.side_effect = SystemExit
    club.cancel(booking), club.cancel(booking)
    with pytest.raises(SystemExit):
        worker.run_due()
    worker.run_due()
    assert (Run.objects.get().outcome, club.bank.refund.call_count) == ("uncertain", 1)


def test_a_renamed_job_keeps_its_keys(club):
    book(club, 1)
    old = job(name="club.tasks.before")(club.welcome.declaration.function)
    with mock.patch.dict(old.declaration.__dict__, name="club.tasks.greet"):  # As the release before had it.
        run_job(old)
    book(club, 2)
    run_job(club.welcome)
    assert club.Entry.objects.count() == 2


def test_a_lessons_room_is_asked_for_with_one_key(club):
    (booking,) = book(club, 1)
    club.video.create_room.side_effect = lambda idempotency_key, timeout: f"https://example.org/{idempotency_key}"
    run_job(club.prepare_lesson, args=[booking.pk])
    assert club.Booking.objects.get().video_url.endswith(club.video.create_room.call_args.kwargs["idempotency_key"])


def test_a_refund_that_fails_is_flagged(club):
    first, second = book(club, 1, 2)
    run_job(club.call_off, args=[first.pk])
    club.bank.refund.side_effect = TimeoutError
    with pytest.raises(ChildFailed):
        run_job(club.call_off, args=[second.pk])
    assert (club.Booking.objects.get(state="refunded"), club.Entry.objects.get().booking) == (first, second)


def test_the_spread_charges_each_booking_once(club):
    book(club, 1, 2), book(club, 3, state="paid")
    assert_once(club.bill, slot=NOON, count=club.Entry.objects.count, expected=2)


def test_a_payment_is_awaited(club):
    (booking,) = book(club, 1)
    club.bank.status.side_effect = ["pending", "pending", "paid"]
    run_job(club.await_payment, args=[booking.pk])
    assert (club.Booking.objects.get().state, club.bank.status.call_count) == ("paid", 3)


def test_the_async_view_and_flow_open_every_room(club, worker):
    first, *_ = book(club, *range(22))
    club.video.acreate_room = mock.AsyncMock(return_value="https://example.org/room")
    assert async_to_sync(club.ask_for_room)(None, first.pk).status_code == 202
    worker.run_due()
    run_job(club.open_all_rooms)
    assert (club.Entry.objects.count(), club.video.acreate_room.await_count, Run.objects.count()) == (22, 22, 4)


def test_a_subscriber_gets_the_digest_at_their_own_hour_until_they_leave(club, worker):
    with clock_at(at("2026-03-02 00:00")):
        club.subscribe("demo@example.org", 18, "Asia/Tokyo")
    beat = SimulatedBeat().tick("2026-03-02 00:00").tick("2026-03-02 09:05")
    worker.run_due()
    club.unsubscribe("demo@example.org")
    beat.tick("2026-03-03 09:05")
    worker.run_due()
    assert [message.subject for message in mail.outbox] == ["Your digest of 02 March"]


@pytest.mark.parametrize("name", ["thank", "log_visits"])
def test_the_small_runs_share_a_message(club, worker, tune, name):
    tune("a slice", 60), tune("a round", 1e6)
    getattr(club, name).enqueue_many((booking.pk,) for booking in book(club, 1, 2, 3))
    assert (worker.run_one_message(), club.Entry.objects.count()) == (["succeeded"] * 3, 3)


def test_the_retention_settings_are_read(club):
    assert (conf.history_age().days, conf.key_ages()) == (90, {club.charge_dues.name: timedelta(days=400)})


@pytest.mark.parametrize("name", re.findall(r"def (test_\w+)", TESTING + FLOWS + ASYNC))
def test_an_example_test_passes(club, name):
    getattr(club, name)()


def test_the_failure_reads_as_printed(club):
    with pytest.raises(AssertionError) as failure:
        assert_once(club.careless, count=club.Entry.objects.count, expected=1)
    assert f"```text\n{failure.value}\n```" in TESTING
