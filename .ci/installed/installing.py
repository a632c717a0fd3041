"""Environments outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def uv(*arguments, cwd=ROOT, **options):
    command = [sys.executable, "-m", "uv", *arguments]
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def site_packages(venv):
    [folder] = venv.glob("lib/python*/site-packages")
    return folder


def share_bytecode(venv, store):
    """Compile each version of a library once. uv links its files from a cache, so an inode tells the version."""
    for folder, _, names in os.walk(site_packages(venv)):
        sources, cache = [name for name in names if name.endswith(".py")], Path(folder, "__pycache__")
        if sources and not cache.exists() and not folder.endswith("site-packages"):
            shared = store / str(os.stat(Path(folder, min(sources))).st_ino)
            shared.mkdir(exist_ok=True)
            cache.symlink_to(shared)
