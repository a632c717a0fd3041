"""The moving guide's table of differences, and whether it accounts for what was found."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

from teei.jobs.compat.versions import Range
from tests.support.manual import DOCS

HEADING = "| | Under stock beat | Under teei | Why | In the suite |"


@dataclass(frozen=True)
class Listed:
    """One `scenario:fact` of the last column. Either part may have wildcards."""

    row: str
    scenario: str
    fact: str

    def covers(self, scenario, fact):
        return fnmatchcase(scenario, self.scenario) and fnmatchcase(fact, self.fact)

    def is_expected_in(self, scenarios):
        before = re.search(r"before Celery ([\d.]+\d)", self.row)
        if before and not Range("celery", before[1]).too_old:
            return False
        return any(fnmatchcase(name, self.scenario) for name in scenarios)


def read(text=None):
    (_, table) = (text or (DOCS / "migrating.md").read_text()).split(HEADING)
    listed = []
    for line in table.strip().split("\n\n")[0].splitlines()[1:]:
        row, stock, ours, why, seen = (cell.strip() for cell in line.strip("|").split("|"))
        patterns = re.findall(r"`([^`:]+):([^`]+)`", seen)
        assert stock and ours and why and patterns, f"The row {row!r} needs both behaviours, a reason and a pattern."
        listed += [Listed(row, *pattern) for pattern in patterns]
    return listed


def complaints(found, scenarios, listed, is_eager=False):
    """`found` is what `facts.differences` returns, and `scenarios` are the names of those that were played."""
    listed = [each for each in listed if each.is_expected_in(scenarios)]
    unlisted = [
        f"Not listed: {scenario}:{fact} ({message}) is {stock} under stock beat, and {ours} under teei."
        for (scenario, fact, message), (stock, ours) in found.items()
        if not any(each.covers(scenario, fact) for each in listed)
    ]
    return unlisted + [
        f"No longer differs: {each.scenario}:{each.fact}, in the row {each.row!r}."
        for each in listed
        # Eager mode publishes nothing, and so cannot show most of them.
        if not is_eager and not any(each.covers(scenario, fact) for scenario, fact, _ in found)
    ]
