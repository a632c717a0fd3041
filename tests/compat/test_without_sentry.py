"""jobs and health never import sentry-sdk before the project has."""

import subprocess
import sys

import pytest

from teei.jobs.models import Run

pytestmark = pytest.mark.versions

PROGRAM = """
import sys, django
django.setup()
from django.core.management import call_command
from teei.health.watchdog import channels
from tests.club.tasks import keyed
call_command("check")
keyed("a")
print(channels.configured(), "sentry_sdk" in sys.modules)
"""


def test_a_job_and_the_watchdogs_channels_do_without(cluster):
    command = [sys.executable, "-c", PROGRAM]
    done = subprocess.run(command, env=cluster.environment({}), capture_output=True, text=True)
    assert done.stdout.endswith("[] False\n"), done.stderr
    assert Run.objects.get().outcome == "succeeded"
