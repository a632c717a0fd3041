"""Holds a job at a chosen point. By files, so that it works inside a transaction and while the servers are down."""

import os
import time
from pathlib import Path

from tests.support.waiting import until


def wait_at(folder):
    """What a job calls."""
    Path(folder, f"{os.getpid()}.arrived").touch()
    while not Path(folder, "open").exists():
        time.sleep(0.05)


class Gate:
    def __init__(self, folder):
        folder.mkdir()
        self._folder = folder
        self.path = str(folder)

    def reached(self, by=1):
        """Wait until that many processes have come here, and return their ids."""
        until(lambda: len(list(self._folder.glob("*.arrived"))) >= by, what=f"{by} to reach {self.path}")
        return [int(file.stem) for file in self._folder.glob("*.arrived")]

    def open(self):
        (self._folder / "open").touch()
