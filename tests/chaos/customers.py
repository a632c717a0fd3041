"""Enqueues as a web process would: each run in a transaction with an order, and some rolled back."""

import threading
from itertools import count

from django.db import Error, transaction
from django_celery_beat.clockedschedule import clocked

from teei.jobs import db, schedules
from tests.chaos import workload
from tests.chaos.database import is_outage

EVERY = 0.7


class Customers(threading.Thread):
    def __init__(self):
        super().__init__(daemon=True)
        self._closed = threading.Event()
        #: The runs whose commit was confirmed, and those that were rolled back. An outage leaves others in doubt.
        self.accepted, self.withdrawn = set(), set()
        self.complaints = []

    def close(self):
        self._closed.set()
        self.join()

    def run(self):
        for number in count():
            if self._closed.wait(EVERY):
                break
            try:
                self._order(number)
            except Error as error:
                if not is_outage(error):
                    self.complaints.append(f"an enqueue raised {error!r}")
                db.disconnect()
        db.disconnect()

    def _order(self, number):
        regrets = number % 7 == 6
        with db.atomic():
            handles = [*self._enqueue(number), *self._enqueue_with_limits(number)]
            for handle in handles:
                db.rows("INSERT INTO chaos_order VALUES (%(run)s)", run=handle.id)
            if number % 6 == 0:
                schedules.set(f"appointment {number}", workload.appointment, clocked(db.now()), [number])
                db.rows("INSERT INTO chaos_appointment VALUES (%(number)s)", number=number)
            transaction.set_rollback(regrets)
        (self.withdrawn if regrets else self.accepted).update(handle.id for handle in handles if handle.created)

    def _enqueue_with_limits(self, number):
        yield workload.debounced.using(debounce="page", run_after=2).enqueue(number)
        if number % 6 == 2:
            yield from workload.drained.enqueue_many(zip(range(30)))
            yield from workload.batched.enqueue_many((f"item {item} of {number}",) for item in range(10))
        for partition in "abc" if number % 12 == 0 else ():
            yield from workload.metered.using(partition=partition).enqueue_many(zip(range(3)))

    def _enqueue(self, number):
        if number % 12 == 3:
            return [workload.flow.enqueue()]
        if number % 12 == 9:
            return [workload.awaiting.enqueue()]
        if number % 4 == 0:
            return [workload.laned.enqueue(fact) for fact in (number, number, number + 1)]
        other = workload.outside_call if number % 4 == 1 else workload.parent
        return [workload.unkeyed.enqueue(), other.enqueue()]
