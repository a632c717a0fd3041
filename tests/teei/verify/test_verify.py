import re
import subprocess
import sys

from click.testing import CliRunner

from teei import cli
from teei.verify.report import Count, Report
from tests.teei.stack.running import bare_environment


def test_it_counts_each_fault_with_and_without_the_guard(tmp_path, pytestconfig):
    env = bare_environment(PYTHONPATH=str(pytestconfig.rootpath), TMPDIR=str(tmp_path), DATABASE_URL="not for verify")

    result = subprocess.run([sys.executable, "-m", "teei.cli", "verify"], env=env, capture_output=True, text=True)

    assert result.returncode == 0, result.stdout + result.stderr
    assert re.findall(r"(plain task|teei):.* (\d+) +\d+$", result.stdout, re.MULTILINE) == [
        *[("plain task", "2"), ("teei", "1")],
        *[("plain task", "0"), ("teei", "1")],
        *[("plain task", "5"), ("teei", "10")],
    ]
    assert re.search(r"resumed \d+\.\d s after the kill", result.stdout)
    assert not list(tmp_path.glob("teei-verify-*"))


def test_a_wrong_count_is_marked_and_fails_the_command(monkeypatch):
    monkeypatch.setattr(cli.terminal, "interrupt_on_any_stop_signal", lambda: None)
    monkeypatch.setattr(cli.rig, "verify", lambda: Report([Count("Two ticks", "teei", counted=2, expected=1)], None))

    result = CliRunner().invoke(cli.main, ["verify"])

    assert result.exit_code == 1
    assert re.search(r"Two ticks +teei +2 +1  WRONG", result.output)
