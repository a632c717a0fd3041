"""Finds the examples in docs/, so that a test runs what a reader would paste."""

import re
from pathlib import Path
from textwrap import dedent

DOCS = Path(__file__).parents[2] / "docs"


def snippet(page, containing):
    """The one fenced block of a page that holds some text."""
    blocks = re.findall(r"^ *```\w*\n(.*?)^ *```$", (DOCS / page).read_text(), re.MULTILINE | re.DOTALL)
    (block,) = (block for block in blocks if containing in block)
    return dedent(block)
