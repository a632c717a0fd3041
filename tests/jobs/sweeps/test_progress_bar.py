from io import StringIO

import pytest
from django.core.management import call_command

from tests.club.models import Member
from tests.jobs.sweeps.helpers import bodies, greet, members, scripted


class Terminal(StringIO):
    def isatty(self):
        return True


@pytest.mark.django_db
@pytest.mark.parametrize("kind", [Terminal, StringIO])
def test_jobs_run_prints_the_counts_and_draws_a_bar_only_on_a_terminal(kind):
    members(5)
    bodies[:] = [lambda run: run.sweep(Member.objects.all(), greet, limit=3)]
    call_command("jobs", "run", scripted.name, stdout=(out := StringIO()), stderr=(err := kind()))
    assert "club.Member: 3 done, 0 already done, 0 failed, 2 left over" in out.getvalue()
    assert (
        ("club.Member: 100%" in err.getvalue() and "3/3" in err.getvalue()) if kind is Terminal else not err.getvalue()
    )
