"""Private PostgreSQL and Redis servers: on loopback only, behind a password, with data kept between starts."""

import os
import pwd
import shutil
import signal
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import psycopg
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from teei.stack import programs
from teei.stack.errors import StackError
from teei.stack.files import kept_secret, write_private
from teei.stack.ports import LOOPBACK, free_port, is_free
from teei.stack.processes import Process

__all__ = ["Postgres", "Redis", "free_port"]


class Server(Process, ABC):
    def __init__(self, name: str, directory: str | Path, port: int | None) -> None:
        self.directory = Path(directory).absolute()
        super().__init__(name, self.directory / "logs" / f"{name.lower()}.log")
        self.port = port or free_port()
        self.password = kept_secret(self.directory / "secrets" / name.lower())
        self._home = self.directory / name.lower()

    @property
    @abstractmethod
    def url(self) -> str: ...

    def start(self) -> Self:
        if self.pid:
            return self
        if not is_free(self.port):
            raise StackError(f"{self.name} cannot start: port {self.port} is taken. Stop what listens there.")
        try:
            self._launch()
            self.wait_until(self._answers)
        except BaseException:
            self.stop()
            raise
        return self

    @abstractmethod
    def _launch(self) -> None: ...

    @abstractmethod
    def _answers(self) -> bool: ...


class Postgres(Server):
    stop_signal = signal.SIGINT  # The "fast" shutdown, which does not wait for clients to leave.

    def __init__(self, directory: str | Path, port: int | None = None, options: Iterable[str] = ()) -> None:
        super().__init__("PostgreSQL", directory, port)
        self.options = tuple(options)

    @property
    def url(self) -> str:
        return f"postgresql://teei:{self.password}@{LOOPBACK}:{self.port}/postgres"

    def _launch(self) -> None:
        if not (self._home / "data").exists():
            self._create_data()
        folder = programs.postgres_folder(int((self._home / "data/PG_VERSION").read_text()))
        # No Unix socket: its path may not pass about 100 bytes.
        settings = (f"listen_addresses={LOOPBACK}", f"port={self.port}", "unix_socket_directories=", *self.options)
        with self._unprivileged(folder) as (home, how):
            self._spawn(folder / "postgres", "-D", f"{home}/data", *(f"-c{each}" for each in settings), **how)

    def _create_data(self) -> None:
        """Build under another name, so that an interrupted first start leaves nothing that looks finished."""
        folder = programs.postgres_folder()
        shutil.rmtree(self._home, ignore_errors=True)
        self._home.mkdir(mode=0o700)
        write_private(self._home / "password", self.password)
        if account := server_account():
            for path in (self._home / "password", self._home):
                os.chown(path, account.pw_uid, account.pw_gid)
        flags = ["--username=teei", "--auth=scram-sha-256", "--encoding=UTF8", "--no-instructions"]
        if "fsync=off" in self.options:
            flags.append("--no-sync")
        with self._unprivileged(folder) as (home, how):
            initdb = self._spawn(folder / "initdb", f"{home}/new", f"--pwfile={home}/password", *flags, **how)
        if initdb.wait():
            raise self.failure("could not create its data")
        (self._home / "password").unlink()
        (self._home / "new").rename(self._home / "data")

    @contextmanager
    def _unprivileged(self, folder: Path) -> Iterator[tuple[str, dict[str, Any]]]:
        """The path by which the server reaches its files, and how to spawn it. It refuses to run as root."""
        how: dict[str, Any] = {
            "cwd": "/",
            "env": {name: value for name, value in os.environ.items() if not name.startswith("PG")}
            | {"LC_ALL": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8"},
        }
        home = str(self._home)
        descriptor = os.open(home, os.O_RDONLY | os.O_DIRECTORY)
        if account := server_account():
            how |= {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
            if sys.platform == "linux":
                # That account may be barred from the folders above ours, such as /root. A folder that is
                # already open lets it in to this one alone, with no permission changed on the way.
                home, how["pass_fds"] = f"/proc/self/fd/{descriptor}", [descriptor]
        try:
            yield home, how
        except PermissionError as error:
            raise StackError(
                f"PostgreSQL's programs in {folder} cannot be run by the unprivileged account that it needs ({error}). "
                "Install them where every user can read them, or start as a user other than root."
            ) from error
        finally:
            os.close(descriptor)

    def _answers(self) -> bool:
        try:
            psycopg.connect(self.url, connect_timeout=2, sslmode="disable").close()
        except psycopg.OperationalError:
            return False
        return True


class Redis(Server):
    def __init__(self, directory: str | Path, port: int | None = None, persist: bool = True) -> None:
        super().__init__("Redis", directory, port)
        self.persist = persist

    @property
    def url(self) -> str:
        return f"redis://:{self.password}@{LOOPBACK}:{self.port}/0"

    def _launch(self) -> None:
        self._home.mkdir(mode=0o700, exist_ok=True)
        settings = {
            "bind": LOOPBACK,
            "port": self.port,
            "requirepass": self.password,  # In a file, since any local user can read a command line.
            "save": '""',
            "appendonly": "yes" if self.persist else "no",
        }
        write_private(self._home / "redis.conf", "".join(f"{name} {value}\n" for name, value in settings.items()))
        self._spawn(programs.redis_program(), "redis.conf", cwd=self._home)

    def _answers(self) -> bool:
        try:
            with redis.Redis.from_url(self.url, socket_timeout=2, retry=Retry(NoBackoff(), 0)) as client:
                return bool(client.ping())
        except redis.RedisError:
            return False


def server_account() -> pwd.struct_passwd | None:
    """The account that stands in for root, or None for any other user."""
    if os.geteuid() != 0:
        return None
    try:
        return pwd.getpwnam("postgres")
    except KeyError:
        return pwd.getpwnam("nobody")
