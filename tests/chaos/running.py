import subprocess
import sys

from tests.support.cluster import ROOT


def chaos(*flags):
    """The command as a person runs it: its exit code, and all that it printed."""
    command = [sys.executable, "-m", "tests.chaos", *flags]
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return done.returncode, done.stdout
