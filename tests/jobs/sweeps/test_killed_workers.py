import os
import signal
from collections import Counter
from datetime import timedelta

import pytest
from django.db.models import Count
from django.db.models.functions import Now

from teei.jobs import db
from teei.jobs.models import Attempt, Ticket
from tests.club.models import Note
from tests.jobs.sweeps import doomed
from tests.jobs.sweeps.helpers import counts, each_once, endings, greeted, members
from tests.support.waiting import until


@pytest.fixture
def first_worker(cluster):
    cluster.settings["CELERY_IMPORTS"] = [doomed.__name__]
    cluster.beat(wait=False)
    return cluster.worker(concurrency=1)


def test_a_hundred_thousand_rows_killed_three_times_have_each_effect_once(first_worker):
    db.rows("INSERT INTO club_member (name, visits) SELECT n, 0 FROM generate_series(1, 100000) n ORDER BY n")
    for keyed in (False, True):
        handle = doomed.big.enqueue(keyed)
        assert until(lambda handle=handle: handle.outcome, timeout=180) == "succeeded"
        assert endings() == [(1, "lost"), (2, "lost"), (3, "lost"), (4, "succeeded")]
        assert Note.objects.aggregate(all=Count("pk"), apart=Count("text", distinct=True)) == dict.fromkeys(
            ["all", "apart"], 100_000
        )
        assert counts() == (100_000, 0, 0, 0)
        Note.objects.all().delete()
        Attempt.objects.all().delete()


def test_a_row_that_committed_ahead_of_an_unfinished_one_is_not_repeated(first_worker):
    members(8)
    for remembers, times_row_five in [(True, 1), (False, 2)]:
        handle = doomed.out_of_order.enqueue(remembers)
        until(lambda: sorted(greeted()) == [1, 2, 4, 5, 6, 7, 8])
        os.kill(Note.objects.first().pid, signal.SIGKILL)
        assert until(lambda handle=handle: handle.outcome) == "succeeded"
        assert (Counter(greeted())[3], Counter(greeted())[5], each_once(8)) == (1, times_row_five, remembers)
        Note.objects.all().delete()


def test_the_rows_that_a_killed_round_had_not_reached_are_free_when_its_lease_ends(cluster, first_worker):
    members(30)
    handle = doomed.a_round.enqueue()
    until(lambda: len(greeted()) == 15)
    cluster.worker(concurrency=1)
    assert (doomed.a_round(), len(greeted())) == (None, 15)  # Another run finds every row held.
    first_worker.kill()
    assert not Ticket.objects.filter(lease_until__gt=Now() + timedelta(seconds=10)).exists()
    assert until(lambda: handle.outcome) == "succeeded"
    assert each_once(30)
    assert Counter(Note.objects.values_list("attempt", flat=True)) == {1: 15, 2: 15}
