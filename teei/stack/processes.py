import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from teei.stack import trees
from teei.stack.errors import StackError
from teei.stack.files import last_lines

PATIENCE = 120


class Process:
    """A program that we start, with its output in a log, and stop together with all that it forked."""

    stop_signal = signal.SIGTERM

    def __init__(self, name: str, log: Path) -> None:
        self.name = name
        self.log = log
        self._child: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.stop()

    @property
    def pid(self) -> int | None:
        """None unless it is running."""
        return self._child.pid if self._child and self._child.poll() is None else None

    @property
    def exit_code(self) -> int | None:
        return self._child.poll() if self._child else None

    def start(self) -> Self:
        raise NotImplementedError

    def stop(self) -> None:
        stop_together([self], PATIENCE)

    def kill(self) -> None:
        """End it as a crash would, with no chance to save anything."""
        if child := self._child:
            child.send_signal(signal.SIGSTOP)  # So that it forks no child that the list would miss.
            family = trees.family(child.pid) if self.pid else []
            trees.send(family, signal.SIGKILL)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)  # Children that it left behind, if it was already dead.
            trees.wait_until_gone(family, PATIENCE)
            child.wait()
            self._child = None

    def wait_until(self, ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE
        while not ready():
            if not self.pid:
                raise self.failure("stopped as it started")
            if time.monotonic() > deadline:
                raise self.failure(f"was not ready within {PATIENCE} s")
            time.sleep(0.05)

    def failure(self, what: str) -> StackError:
        return StackError(f"{self.name} {what}. The end of {self.log} says:\n{last_lines(self.log)}")

    def _spawn(self, *command: str | Path, **options: Any) -> subprocess.Popen[bytes]:
        self.log.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Its own session keeps a terminal's Ctrl-C away, so that things stop in the order we choose.
        with self.log.open("ab") as log:
            self._child = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True, **options
            )
        return self._child


class Command(Process):
    def __init__(self, name: str, command: Sequence[str], env: Mapping[str, str], logs: Path) -> None:
        super().__init__(name, logs / f"{name}.log")
        self.command = command
        self.env = env

    def start(self) -> Self:
        self._spawn(*self.command, env=self.env)
        return self

    def run(self) -> None:
        """For a step that ends by itself."""
        try:
            if self._spawn(*self.command, env=self.env).wait():
                raise self.failure("failed")
        finally:
            self.kill()


def stop_together(processes: Iterable[Process], seconds: float) -> None:
    """Ask them all to stop, and kill whatever is left when the time is up or the wait is interrupted."""
    families = {process: trees.family(pid) if (pid := process.pid) else [] for process in processes}
    everyone = [member for family in families.values() for member in family]
    try:
        trees.send(everyone, signal.SIGCONT)  # A frozen process would never act on the request.
        for process, family in families.items():
            trees.send(family[:1], process.stop_signal)
        trees.wait_until_gone(everyone, seconds)
    finally:
        for process in families:
            process.kill()
        trees.send(everyone, signal.SIGKILL)
