import os
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass

from teei.stack.errors import StackError
from teei.stack.processes import Process

ASKED_TO_STOP = (0, -signal.SIGTERM, -signal.SIGINT)
LONGEST_DELAY = 30


@dataclass
class Watched:
    process: Process
    started_at: float
    delay: float = 0
    restart_at: float | None = None


class Supervisor:
    """Starts a crashed process again. One that a person stopped stays stopped, so that they can see the alarm."""

    def __init__(self, say: Callable[[str], None], on_start: Callable[[Process], None]) -> None:
        self._say = say
        self._on_start = on_start
        self._watched: list[Watched] = []

    def start(self, process: Process) -> None:
        self._watched.append(Watched(process, time.monotonic()))
        self._on_start(process.start())

    def require_all_running(self) -> None:
        for each in self._watched:
            if not each.process.pid:
                raise each.process.failure("stopped as it started")

    def resume_stopped(self) -> None:
        for each in self._watched:
            if not each.process.pid and each.process.exit_code is None:
                each.restart_at = 0

    def check(self, now: float) -> None:
        for each in self._watched:
            if (code := each.process.exit_code) is not None:
                self._ended(each, code, now)
            elif each.restart_at is not None and each.restart_at <= now:
                self._restart(each, now)

    def _ended(self, each: Watched, code: int, now: float) -> None:
        each.process.kill()
        if code in ASKED_TO_STOP:
            self._say(f"{each.process.name} was stopped. To start it again: kill -USR1 {os.getpid()}")
        else:
            how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
            self._try_later(each, each.process.failure(how), now)

    def _restart(self, each: Watched, now: float) -> None:
        each.started_at, each.restart_at = now, None
        try:
            self._on_start(each.process.start())
        except StackError as error:
            self._try_later(each, error, now)
        else:
            self._say(f"Started {each.process.name} again.")

    def _try_later(self, each: Watched, error: StackError, now: float) -> None:
        was_steady = now - each.started_at > LONGEST_DELAY
        each.delay = 1 if was_steady else min(max(1, each.delay * 2), LONGEST_DELAY)
        each.restart_at = now + each.delay
        self._say(f"{error}\nStarting it again in {each.delay:g} s. If this repeats, mend what the log names.")
