import os
import socket
import subprocess

import pytest
from click.testing import CliRunner

from teei import cli
from teei.stack import procfile
from teei.stack.home import Home
from teei.stack.ports import free_port
from tests.teei.stack.running import bare_environment


@pytest.fixture
def refusal(tmp_path, monkeypatch):
    monkeypatch.setattr(cli.terminal, "interrupt_on_any_stop_signal", lambda: None)
    monkeypatch.setattr(os, "environ", bare_environment())

    def run(command, *arguments, **env):
        if command == "up":
            arguments = ("--port", free_port(), "--flower-port", free_port(), *arguments)
        result = CliRunner().invoke(cli.main, map(str, [command, "--data", tmp_path, *arguments]), env=env)
        assert result.exit_code == 1
        assert isinstance(result.exception, SystemExit)
        return result.output

    return run


@pytest.fixture
def dead_port():
    """Ours, so that nothing else can be behind it, but not listening."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.mark.parametrize("flag", ["--port", "--flower-port"])
def test_a_taken_port_names_its_flag(refusal, flag):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} is taken. Stop what listens there, or choose another with {flag}." in refusal(
            "up", flag, port
        )


@pytest.mark.parametrize(
    ("variable", "url", "words"),
    [
        ("DATABASE_URL", "postgres://me:hunter2@127.0.0.1:{port}/db", "Start it, correct DATABASE_URL, or unset it"),
        ("DATABASE_URL", "mysql://me:hunter2@127.0.0.1:{port}/db", "DATABASE_URL should look like postgres://"),
        ("REDIS_URL", " redis://:hunter2@127.0.0.1:{port}/0\n", "Start it, correct REDIS_URL, or unset it"),
        ("REDIS_URL", "hunter2@127.0.0.1:{port}", "REDIS_URL should look like redis://"),
    ],
)
def test_a_dead_or_mistyped_server_is_named_without_its_password(refusal, dead_port, variable, url, words):
    output = refusal("up", **{variable: url.format(port=dead_port)})

    assert words in output
    assert "hunter2" not in output


def test_two_stacks_do_not_share_a_folder(refusal, tmp_path):
    with Home(tmp_path).occupied():
        assert "already running" in refusal("up")


def test_manage_needs_a_running_stack(refusal):
    assert "Start `teei up` first" in refusal("manage", "jobs", "list")


def test_flower_does_not_start_without_a_login():
    result = subprocess.run(procfile.command("flower"), env=bare_environment(), capture_output=True, text=True)

    assert result.returncode != 0
    assert "FLOWER_PASSWORD: Flower needs a login" in result.stderr
