import os
import signal
import time

import pytest

from teei.stack import trees
from teei.stack.errors import StackError
from teei.stack.home import Home
from teei.stack.processes import Command, stop_together
from teei.stack.supervisor import Supervisor
from tests.teei.stack.running import eventually


@pytest.fixture
def shell(tmp_path):
    made = []

    def make(script):
        made.append(Command("beat", ["sh", "-c", script], os.environ, tmp_path))
        return made[-1]

    yield make
    stop_together(made, 0)


@pytest.fixture
def said():
    return []


@pytest.fixture
def supervisor(said):
    return Supervisor(said.append, lambda process: None)


def family_of_two(process):
    return eventually(lambda: len(family := trees.family(process.pid)) == 2 and family)


def test_a_crash_is_quoted_and_retried_ever_more_slowly(supervisor, shell, said):
    process = shell("echo out of cheese; exit 3")
    supervisor.start(process)
    now = time.monotonic()

    for delay in (1, 2, 4):
        eventually(lambda: process.exit_code)
        supervisor.check(now)
        assert all(words in said[-1] for words in ("status 3", "out of cheese", f"again in {delay} s"))
        supervisor.check(now + delay - 0.1)
        assert said[-1] != "Started beat again."
        supervisor.check(now := now + delay)
        assert said[-1] == "Started beat again."


def test_a_crash_leaves_no_child_behind(supervisor, shell):
    process = shell("sleep 60 & wait")
    supervisor.start(process)
    family = family_of_two(process)
    family[0].kill()
    eventually(lambda: process.exit_code)
    assert trees.is_alive(family[1])

    supervisor.check(time.monotonic())

    assert trees.wait_until_gone(family, 10)


def test_what_a_person_stopped_stays_stopped_until_they_say(supervisor, shell, said):
    process = shell("exec sleep 60")
    supervisor.start(process)
    os.kill(process.pid, signal.SIGTERM)
    eventually(lambda: process.exit_code)

    for later in (0, 3600):
        supervisor.check(time.monotonic() + later)
    assert said == [f"beat was stopped. To start it again: kill -USR1 {os.getpid()}"]
    assert process.pid is None

    supervisor.resume_stopped()
    supervisor.check(time.monotonic())
    assert process.pid


def test_a_process_that_ignores_the_request_is_killed_with_its_children(shell):
    process = shell("trap '' TERM; sleep 60 & wait").start()
    family = family_of_two(process)

    stop_together([process], 0.1)

    assert not any(map(trees.is_alive, family))


def test_a_failed_step_quotes_its_output(shell):
    with pytest.raises(StackError, match=r"(?s)beat failed.*no such table"):
        shell("echo no such table >&2; exit 1").run()


@pytest.mark.parametrize(("age_of_note", "survives"), [(0, False), (60, True)])
def test_leftovers_of_a_killed_stack_are_stopped_but_not_a_stranger_with_the_same_pid(
    tmp_path, shell, age_of_note, survives
):
    home, process = Home(tmp_path), shell("exec sleep 60").start()
    home.pids.mkdir()
    home.note(process)
    os.utime(home.pids / "beat.pid", (time.time() - age_of_note,) * 2)

    with home.occupied():
        assert bool(process.pid) is survives
