"""The Procfile is the one place that says how each process is started, for `teei up` and containers alike."""

import re
from pathlib import Path

HERE = Path(__file__).resolve().parent
DEMO_ONLY = ("standins", "demo")


def lines() -> dict[str, str]:
    # The wheel carries it beside this file; a checkout has it at the top.
    path = HERE / "Procfile" if (HERE / "Procfile").exists() else HERE.parents[1] / "Procfile"
    return dict(re.findall(r"^([\w-]+):\s*(.+)$", path.read_text(encoding="utf-8"), re.MULTILINE))


def command(name: str) -> list[str]:
    # With `exec`, a signal reaches the program and not a shell in front of it. `env` takes the leading assignments.
    return ["/bin/sh", "-c", f"exec env {lines()[name]}", name]
