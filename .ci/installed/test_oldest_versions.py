"""Real beats and workers on the lowest versions that pyproject.toml allows."""

import os
import subprocess
import sys

import pytest
from installing import ROOT

pytestmark = pytest.mark.xdist_group("names and versions")


def test_the_short_selection_passes_on_the_oldest_versions():
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    command = [sys.executable, ROOT / "scripts/matrix", "oldest", "--short", "--processes", "0"]
    assert subprocess.run(command, env=environment).returncode == 0
