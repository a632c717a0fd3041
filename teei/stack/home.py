import fcntl
import json
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from teei.stack import trees
from teei.stack.errors import StackError
from teei.stack.files import write_private
from teei.stack.ports import free_port, is_free
from teei.stack.processes import PATIENCE, Process

DEFAULT = Path(".teei")


class Home:
    """The folder in which `teei up` keeps its data, secrets and logs between starts."""

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()
        self.logs = self.path / "logs"
        self.secrets = self.path / "secrets"
        self.pids = self.path / "pids"
        self._environment = self.path / "environment.json"

    @contextmanager
    def occupied(self) -> Iterator[None]:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (self.path / "lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise StackError(
                    f"`teei up` is already running on {self.path}. Stop that one, or give this one another --data."
                ) from None
            self.pids.mkdir(exist_ok=True)
            self._stop_leftovers()
            try:
                yield
            finally:
                self._environment.unlink(missing_ok=True)
                self._stop_leftovers()

    def kept_port(self, name: str) -> int:
        """The same as last time if it is free, so that bookmarks and database clients keep working."""
        path = self.path / f"{name}.port"
        if not (path.exists() and is_free(int(path.read_text()))):
            write_private(path, f"{free_port()}\n")
        return int(path.read_text())

    def note(self, process: Process) -> None:
        if pid := process.pid:
            write_private(self.pids / f"{process.name.lower()}.pid", f"{pid}\n")

    def save_environment(self, env: dict[str, str]) -> None:
        write_private(self._environment, json.dumps(env, indent=2))

    def environment(self) -> dict[str, str]:
        if not self._environment.exists():
            raise StackError(f"No stack is running on {self.path}. Start `teei up` first, from the same folder.")
        return json.loads(self._environment.read_text())

    def _stop_leftovers(self) -> None:
        """A `teei up` that was killed outright could not stop its processes, and they hold its ports and data."""
        for path in self.pids.glob("*.pid"):
            family = _noted_family(path)
            if path.stem == "postgresql":
                # Killed, it would leave a lock file that bars its successor until some parent had reaped it.
                trees.send(family, signal.SIGCONT)
                trees.send(family[:1], signal.SIGINT)
                trees.wait_until_gone(family, PATIENCE)
            trees.send(family, signal.SIGKILL)
            trees.wait_until_gone(family, PATIENCE)
            path.unlink()


def _noted_family(path: Path) -> list[psutil.Process]:
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(int(path.read_text()))
        # One that is younger than the file has only inherited the number.
        if process.create_time() <= path.stat().st_mtime + 1:
            return trees.family(process.pid)
    return []
