"""Finds server programs, which package managers often keep off PATH."""

import glob
import os
import re
import shutil
import subprocess
import sysconfig
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from teei.stack.errors import StackError

OLDEST_POSTGRES = 15
USUAL_PLACES = (
    "/usr/lib/postgresql/*/bin",
    "/usr/pgsql-*/bin",
    "/opt/homebrew/opt/postgresql*/bin",
    "/usr/local/opt/postgresql*/bin",
    "/Applications/Postgres.app/Contents/Versions/*/bin",
    "/opt/homebrew/bin",
    "/usr/local/bin",
    "/usr/sbin",
)


def candidates(name: str) -> Iterator[Path]:
    usual = (folder for pattern in USUAL_PLACES for folder in sorted(glob.glob(pattern), reverse=True))
    for folder in (sysconfig.get_path("scripts"), *os.get_exec_path(), *usual):
        if found := shutil.which(name, path=folder):
            yield Path(found).absolute()


@cache
def major_version(program: Path) -> int:
    said = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    number = re.search(r"\d+", said)
    return int(number[0]) if number else 0


def postgres_folder(major: int | None = None) -> Path:
    """The folder of `initdb` and `postgres`. Data that exists can be opened only by the `major` that wrote it."""
    for program in candidates("postgres"):
        version = major_version(program)
        if version >= OLDEST_POSTGRES and major in (None, version):
            return program.resolve().parent
    wanted = f"{major}, which wrote the existing data," if major else f"{OLDEST_POSTGRES} or newer"
    raise StackError(
        f"The server of PostgreSQL {wanted} was not found. Install it (`apt install postgresql`, "
        "`brew install postgresql@17`, or conda-forge's `postgresql`), or set DATABASE_URL to a server that you run."
    )


def redis_program() -> Path:
    for program in candidates("redis-server"):
        return program
    raise StackError(
        "redis-server was not found. Install it (`apt install redis-server`, `brew install redis`, "
        "or conda-forge's `redis-server`), or set REDIS_URL to a server that you run."
    )
