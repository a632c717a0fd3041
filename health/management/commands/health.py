import json
import sys
from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand

from teei.health.checkup import LONGEST_LOOK, checkup
from teei.health.verdicts import Assessment
from teei.health.wording import when
from teei.jobs.cli.common import print_table


class Command(BaseCommand):
    help = "Say whether each job runs as it should, and if not, why. Exits 0 if ok, 1 on a warning, 2 if critical."
    requires_system_checks = []  # A failed check exits 1, which would read as a warning.

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--json", action="store_true", help="print what /health/jobs/ answers")

    def handle(self, *args: Any, **options: Any) -> None:
        assessment = checkup(within=LONGEST_LOOK)
        if options["json"]:
            self.stdout.write(json.dumps(assessment.as_dict(), indent=2))
        else:
            self._describe(assessment)
        if assessment.severity.rank:
            sys.exit(assessment.severity.rank)

    def _describe(self, assessment: Assessment) -> None:
        self.stdout.write(f"Health: {assessment.severity}")
        if owner := assessment.snapshot and assessment.snapshot.owner:
            self.stdout.write(f"Owner: {owner.name}, last seen at {when(owner.last_seen)}")
        for problem in assessment.problems:
            self.stdout.write(f"\n{problem.severity.label}: {problem.reason}\n  {problem.advice}")
        if assessment.verdicts:
            self.stdout.write("")
            lines = [(v.name, v.state, v.severity, v.reason) for v in assessment.verdicts]
            print_table(self, ("NAME", "STATE", "SEVERITY", "REASON"), lines)
