"""Enqueues as the requests of the tenants that are named on the command line would, in turns."""

import sys

import django
from django.db import transaction

if __name__ == "__main__":
    import tests.tenants.celery  # noqa: F401

    django.setup()
    from django_tenants.utils import schema_context

    from tests.tenants import tasks

    for tenant in sys.argv[1:]:
        with schema_context(tenant), transaction.atomic():
            tasks.seated.delay(tenant)
            tasks.retried.delay(tenant)
            tasks.delayed.apply_async([tenant], countdown=0.5)
