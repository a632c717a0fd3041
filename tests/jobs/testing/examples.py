"""Jobs that greet each member once, and jobs that only seem to."""

from celery import group
from django.core.mail import EmailMessage
from django.db import transaction

from teei.jobs import job, outbox
from tests.club.models import Latch, Member, Note
from tests.club.tasks import plain


def greet(member):
    Note.write(member.name)


def letter(member):
    return EmailMessage("Hello", to=[f"{member.name}@example.org"])


def by_pk(member):
    return member.pk


def nothing():
    pass


@job
def with_once(run):
    for member in Member.objects.order_by("pk"):
        run.once(member.pk, greet, member)


@job
def with_a_sweep(run, **options):
    run.sweep(Member.objects.all(), greet, key=by_pk, **options)


@job
def with_batches(run):
    run.sweep(Member.objects.all(), lambda batch: [greet(member) for member in batch], key=by_pk, batch=2)


@job
def with_a_conditional_update(run):
    for member in Member.objects.filter(visits=0).order_by("pk"):
        with run.atomic():
            if Member.objects.filter(pk=member.pk, visits=0).update(visits=1):
                greet(member)


def greet_and_mark(member):
    greet(member)
    Member.objects.filter(pk=member.pk).update(visits=1)


@job
def with_row_locks(run):
    run.sweep(Member.objects.filter(visits=0).select_for_update(), greet_and_mark)


@job
def with_claims(run):
    for member in run.claim(Member.objects.filter(visits=0), limit=10):
        with run.atomic():
            greet_and_mark(member)


@job
def with_a_unique_constraint(run):
    for member in Member.objects.order_by("pk"):
        with run.atomic():
            if not Latch.objects.filter(name=member.name).exists():
                Latch.objects.create(name=member.name)
                greet(member)


@job
def with_the_outbox(run):
    for member in Member.objects.order_by("pk"):
        outbox.send_mail(letter(member), key=member.pk)


@job
def fanning_out(run):
    run.sweep(Member.objects.all(), lambda member: outbox.send_task(plain.s(member.name), key=member.pk))


@job(at_most_once=True)
def at_most_once(run):
    for member in Member.objects.order_by("pk"):
        if run.once(member.pk, nothing):
            letter(member).send()


@job
def checking_then_inserting(run):
    for member in Member.objects.order_by("pk"):
        if not Note.objects.filter(text=member.name).exists():
            greet(member)


@job
def checking_then_inserting_atomically(run):
    with run.atomic():
        if not Note.objects.exists():
            for member in Member.objects.all():
                greet(member)


@job
def key_before_effect(run):
    for member in Member.objects.order_by("pk"):
        if run.once(member.pk, nothing):
            greet(member)


@job
def key_names_the_run(run):
    run.sweep(Member.objects.all(), greet, key=lambda member: (member.pk, run.id))


@job
def key_names_the_attempt(run):
    for member in Member.objects.order_by("pk"):
        run.once((member.pk, run.attempt), greet, member)


@job
def sweeping_without_a_key(run):
    run.sweep(Member.objects.all(), greet)


@job
def mailing_inside(run):
    run.sweep(Member.objects.all(), lambda member: (greet(member), letter(member).send()), key=by_pk)


@job
def mailing_on_commit(run):
    run.sweep(Member.objects.all(), lambda member: transaction.on_commit(letter(member).send), key=by_pk)


@job
def publishing_inside(run):
    run.sweep(Member.objects.all(), lambda member: (greet(member), plain.delay(member.name)), key=by_pk)


@job
def publishing_a_group(run):
    group(plain.s(member.name) for member in Member.objects.order_by("pk")).apply_async()


@job
def tidying_up_in_finally(run):
    """Right for an exception, and wrong for a crash."""
    for member in Member.objects.order_by("pk"):
        fresh = []
        try:
            run.once(member.pk, fresh.append, member)
        finally:
            for _ in fresh:
                greet(member)


@job
def reporting(run, *args, fail=False, **kwargs):
    if fail:
        raise RuntimeError("as asked")
    run.degrade("Only a test.")
    return [run.slot.isoformat(), run.last_success and run.last_success.isoformat(), args, kwargs]


@job
def enqueuing(run, generations):
    if generations:
        enqueuing.using(key=generations).enqueue(generations - 1)
    enqueuing.using(run_after=3600).enqueue(0)
