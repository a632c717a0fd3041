"""The billing run of billing.py. A note has no unique constraint, so a charge that is recorded twice shows."""

from contextlib import closing
from http.client import HTTPConnection

from django.conf import settings

from teei.jobs import job
from tests.club.models import Member, Note


@job(attempts=10)
def bill(run, size):
    return sum(run.spread(charge, Member.objects.all(), size=size))


@job(attempts=10, backoff=0.2)
def charge(run, span):
    def charge_one(member):
        key = run.idempotency_key(member.pk) if settings.BILLING_SENDS_KEYS else ""
        provider.request("POST", f"/{member.pk}", headers={"Idempotency-Key": key})
        return Note(text=f"{member.pk} {provider.getresponse().read().decode()}")

    def charge_each(members):
        Note.objects.bulk_create([charge_one(member) for member in members])

    with closing(HTTPConnection("127.0.0.1", settings.BILLING_PORT, timeout=10)) as provider:
        members = Member.objects.filter(pk__range=span)
        return run.sweep(members, charge_each, key=lambda member: (member.pk, run.slot.date()), batch=20)["done"]
