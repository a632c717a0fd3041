"""The short form. `scripts/parity` sets PARITY=whole, and runs it on the oldest and the newest Celery."""

import fnmatch
import os
import re
from contextlib import closing

import pytest

from tests.parity import facts, table
from tests.parity.stage import SetUp, Stage

WHOLE = [
    SetUp(patience=True),
    *(SetUp(pool) for pool in ("solo", "threads", "gevent", "eventlet", "eager")),
    *(SetUp(backend=backend) for backend in ("django-db", "rpc", "none")),
]
#: If a row changes while stock beat sorts its entries, it sends the first twice. That is nothing to compare with.
DOUBLE_TICK = re.compile(r"Schedule changed\.\n.*Sending due task (\S+) .*\n.*Sending due task \1 ")


@pytest.mark.parametrize("set_up", WHOLE if os.environ.get("PARITY") == "whole" else [SetUp()], ids=str)
def test_the_project_sees_the_differences_that_the_moving_guide_lists_and_no_other(cluster, broker, tmp_path, set_up):
    def play(side):
        with closing(Stage(cluster, broker, tmp_path / side, set_up, is_ours=side == "ours")) as stage:
            stage.play()
            if side != "stock" or not any(DOUBLE_TICK.search(member.output) for member in stage.members):
                return facts.of(stage)
        return play("stock-again")

    found = facts.differences(play("stock"), play("ours"))
    played = [set_up.whole, *(each.name for each in set_up.scenarios)]
    complaints = table.complaints(found, played, table.read(), is_eager=set_up.pool == "eager")
    assert not complaints, "\n".join(complaints)


SAMPLE = f"""{table.HEADING}
|---|---|---|---|---|
| Colour | Red | Blue | Taste | `plain:header.colour` `unplayed:runs` |
"""


@pytest.mark.parametrize(
    ("differing", "complaints"),
    [
        (["header.colour"], []),
        (["header.colour", "header.size"], ["Not listed: plain:header.size"]),
        ([], ["No longer differs: plain:header.colour"]),
    ],
)
def test_it_fails_on_a_difference_that_is_not_listed_and_on_one_that_has_gone(differing, complaints):
    found = facts.differences({}, {("plain", fact, ""): 1 for fact in differing})
    made = table.complaints(found, ["plain"], table.read(SAMPLE))
    assert [re.match(r".*?: [\w:.]+", each)[0] for each in made] == complaints


def test_each_row_of_the_table_names_a_scenario_that_some_set_up_plays():
    played = {name for each in WHOLE for name in (each.whole, *(scenario.name for scenario in each.scenarios))}
    assert [each for each in table.read() if not fnmatch.filter(played, each.scenario)] == []
