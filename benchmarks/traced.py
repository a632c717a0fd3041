"""Importing this starts Sentry, which traces every task and sends nothing. As a program, it enqueues in many traces."""

import sentry_sdk
from sentry_sdk.transport import Transport


class Nowhere(Transport):
    def capture_envelope(self, envelope):
        envelope.serialize()


sentry_sdk.init("http://key@127.0.0.1:9/1", transport=Nowhere, traces_sample_rate=1)

if __name__ == "__main__":
    import sys

    import django
    from django.db import transaction

    import tests.club.celery  # noqa: F401

    django.setup()
    from benchmarks import work

    with transaction.atomic():
        for number in range(int(sys.argv[2])):
            sentry_sdk.new_trace()
            with sentry_sdk.start_span(name="request"):
                getattr(work, sys.argv[1]).delay(str(number))
