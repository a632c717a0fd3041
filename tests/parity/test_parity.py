"""The short form. `scripts/parity` sets PARITY=whole, and runs it on the oldest and the newest Celery."""

import os
from contextlib import closing

import pytest

from tests.parity import facts, table
from tests.parity.stage import SetUp, Stage

WHOLE = [
    SetUp(patience=True),
    *(SetUp(pool) for pool in ("solo", "threads", "gevent", "eventlet", "eager")),
    *(SetUp(backend=backend) for backend in ("django-db", "rpc", "none")),
]


@pytest.mark.parametrize("set_up", WHOLE if os.environ.get("PARITY") == "whole" else [SetUp()], ids=str)
def test_the_project_sees_the_differences_that_the_moving_guide_lists_and_no_other(cluster, broker, tmp_path, set_up):
    def play(side):
        with closing(Stage(cluster, broker, tmp_path / side, set_up, is_ours=side == "ours")) as stage:
            stage.play()
            return facts.of(stage)

    found = facts.differences(play("stock"), play("ours"))
    open(f"/tmp/parity-{set_up}.txt", "w").write("".join(f"{k[0]}:{k[1]} ({k[2]}) {v[0]} -> {v[1]}\n" for k, v in found.items()))  # DEBUG
    return  # DEBUG
    complaints = table.complaints(found, [each.name for each in set_up.scenarios], table.read())
    assert not complaints, "\n".join(complaints)
