"""Which slots run and which are skipped, as a pure function."""

import random

import pytest

from teei.jobs.models import Skip
from teei.jobs.schedule import slots
from teei.jobs.timetable import parse
from tests.jobs.examples import minute


@pytest.mark.parametrize("seed", range(20))
def test_every_slot_is_a_run_or_in_exactly_one_gap(seed):
    dice = random.Random(seed)
    table = parse({"kind": "cron", "line": dice.choice(["* * * * *", "*/7 * * * *", "5,6 * * * *"]), "zone": "UTC"})
    times = lambda: sorted(minute(dice.uniform(-10, 310)) for _ in range(2))  # noqa: E731
    windows = [slots.Window(Skip.PAUSED, until, since) for since, until in (times() for _ in range(dice.randrange(4)))]
    room = dice.choice([None, 0, 3, 1000])
    decision = slots.decide(table, minute(0), minute(300), windows, room)

    skipped = [slot for span, _ in decision.gaps for slot in table.between(span.first - slots.INSTANT, span.last)]
    assert sorted(decision.runs + skipped) == list(table.between(minute(0), decision.position))
    assert sum(span.count for span, _ in decision.gaps) == len(skipped)
    assert not any(w.since < slot <= w.until for slot in decision.runs for w in windows)
    assert len(decision.runs) <= (1 if room is None else room)
