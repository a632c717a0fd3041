"""A type checker must refuse each line that ends in "# wrong", and no other."""

from datetime import date, timedelta
from typing import Any, assert_type

from django.contrib.auth.models import Group, User

from teei import health
from teei.jobs import Handle, Job, Run, job, schedules
from teei.jobs.outbox import send_webhook
from teei.jobs.testing import capture, run_job


@job
def remind(run: Run, booking: int, *, loudly: bool = False) -> str:
    return f"{run.slot} {booking} {loudly}"


@job(catch_up="all", time_limit=timedelta(minutes=5), backoff=3, jitter=30, previous_names=["old"], rate_limit="1/s")
def expire(run: Run, booking: int) -> int:
    return booking


@job
def untyped(run, anything):
    return anything


@job
async def fetch(run: Run, url: str) -> bytes:
    return url.encode()


@job(attempts=2)
async def count(run: Run, page: int) -> int:
    return page


@job
def vague(run: Run, booking: int) -> Any:
    return booking


@job(batch=100, attempts=2)
def index(run: Run, pages: list[int]) -> list[str]:
    return [str(page) for page in pages]


@job(drain=50)
def ping(run: Run, page: int) -> int:
    return page


async def greet_later(user: User) -> None: ...
def greet(user: User) -> None: ...
def greet_all(users: list[User]) -> None: ...
def close(group: Group) -> None: ...
def idle(run: Run) -> None: ...
def without_a_run(booking: int) -> None: ...


def right(run: Run, user: User) -> None:
    assert_type(remind.enqueue(1, loudly=True), Handle)
    assert_type(remind.using(key=("a", 1, date.max), run_after=5).enqueue(booking=1), Handle)
    assert_type(expire.using(partition=user.pk, debounce=("page", 1), priority=-5).enqueue(1), Handle)
    assert_type(expire.enqueue_many(((n,) for n in range(3)), key=lambda n: n), list[Handle])
    assert_type(expire.delay(1), Handle)
    assert_type(remind(1), str)
    assert_type(expire(1), int)
    assert_type(index(1), str)
    assert_type(ping(1), int)
    assert_type(remind.name, str)
    named: Job[[int], int] = expire
    named.apply_async((1,), countdown=3)
    named.s(1)
    untyped.enqueue("anything")
    run.once("key", greet, user)
    run.sweep(User.objects.all(), greet, key=lambda each: each.username, on_error="continue")
    run.sweep(User.objects, greet_all, batch=100)
    run.step("greet", greet, user)
    run.call(("greet", 2), greet, user=user)
    run.wait([run.start(remind, 1, loudly=True), run.start(expire.using(name="x"), 1)], on_error="continue")
    run.spread(untyped, User.objects.all(), size=10)
    run.sleep("nap", timedelta(hours=1))
    run.progress(1, text="begun")
    assert_type(Handle(run.id).stop(), bool)
    assert_type(schedules.set("remind-1", remind, "0 9 * * * Asia/Tokyo", [1], {"loudly": True}), bool)
    schedules.set("expire-1", expire, timedelta(hours=1), args=(1,))
    assert_type(schedules.remove("remind-1"), bool)
    run_job(remind, args=[1])
    health.report()


async def right_and_wrong(run: Run, user: User) -> None:
    assert_type(fetch("url"), bytes)
    assert_type(count(1), int)
    assert_type(await fetch.aenqueue("url"), Handle)
    assert_type(await remind.using(key=1).aenqueue(1), Handle)
    assert_type(await run.aonce("key", greet, user), bool)
    await run.astep("greet", greet, user)
    await run.acall("greet", greet_later, user)
    with capture() as calls:
        assert_type(calls[0].job, str)
    await count.aenqueue("text")  # wrong
    await count.using(key=1).aenqueue("text")  # wrong
    await vague.aenqueue("text")  # wrong
    await count(1)  # wrong
    await run.aonce("key", greet, "text")  # wrong
    await run.astep("greet", greet)  # wrong
    await run.acall("greet", greet, user)  # wrong
    run.aonce("key", greet, user)  # wrong


def wrong(run: Run, user: User) -> None:
    remind.enqueue("text")  # wrong
    remind.enqueue()  # wrong
    remind.enqueue(1, quietly=True)  # wrong
    expire.enqueue("text")  # wrong
    remind.using(key="a").enqueue("text")  # wrong
    remind.using(key=1.5)  # wrong
    remind.using(run_after="soon")  # wrong
    remind.using(partition=user)  # wrong
    remind.using(debounce=1.5)  # wrong
    remind.using(priority="high")  # wrong
    expire.enqueue_many([1, 2])  # wrong
    remind.delay("text")  # wrong
    remind("text")  # wrong
    run.once("key", greet, "text")  # wrong
    run.once("key", greet)  # wrong
    run.once(user, greet, user)  # wrong
    run.sweep(User.objects.all(), close)  # wrong
    run.sweep(User.objects.all(), greet_all)  # wrong
    run.sweep(User.objects.all(), greet, batch=100)  # wrong
    run.sweep(User.objects.all(), greet, on_error="skip")  # wrong
    run.step("greet", greet, "text")  # wrong
    run.call("greet", greet)  # wrong
    run.start(remind, "text")  # wrong
    run.start(expire.using(name="x"), "text")  # wrong
    run.start(greet, user)  # wrong
    run.wait(run.start(expire, 1))  # wrong
    run.sleep("nap", "1h")  # wrong
    schedules.set("remind-1", "club.tasks.remind", 60)  # wrong
    schedules.set("remind-1", remind, date.max)  # wrong
    schedules.set("remind-1", remind, 60, args="1")  # wrong
    schedules.remove(1)  # wrong
    job(jitter="5m")  # wrong
    job(drain="50")  # wrong
    index.enqueue([1])  # wrong
    job(batch=10)(greet)  # wrong
    job(catch_up="al")  # wrong
    job(attempts="3")  # wrong
    job(time_limit="5m")  # wrong
    job(overlap="no")  # wrong
    job(without_a_run)  # wrong
    send_webhook()  # wrong
    health.report(1)  # wrong
