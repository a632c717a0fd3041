"""There may be no Docker engine, so Compose reads the file, and each service then runs here as a plain process.

Commands, variables, health checks and their order are the file's. Only addresses and volumes are moved.
"""

import json
import re
import shlex
import shutil
import subprocess
from graphlib import TopologicalSorter

import pytest

from teei.stack import container, environment, procfile, programs
from teei.stack.ports import free_port
from teei.stack.processes import Command, stop_together
from teei.stack.servers import Postgres
from tests.teei.stack.running import Visitor, bare_environment, eventually


@pytest.fixture(scope="module")
def config(pytestconfig, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compose")  # Away from any .env in the checkout.
    shutil.copy(pytestconfig.rootpath / "docker-compose.yml", folder)
    command = ["docker-compose", "config", "--format=json"]
    return subprocess.check_output(command, cwd=folder, env=bare_environment(), text=True)


@pytest.fixture(scope="module")
def dockerfile(pytestconfig):
    return (pytestconfig.rootpath / "Dockerfile").read_text()


class Native:
    def __init__(self, config, dockerfile, folder, root):
        self.folder = folder
        self.secrets = folder / "secrets"
        self.ports = {port: free_port() for port in ("5432", "6379", "8000", "5555", "8025")}
        config = re.sub(r"\b(postgres|redis|web|standins):(?=\d{4})", "127.0.0.1:", config)
        config = re.sub(rf"\b({'|'.join(self.ports)})\b", lambda port: str(self.ports[port[0]]), config)
        self.services = json.loads(config.replace("/secrets", str(self.secrets)).replace("$$", "$"))["services"]
        self.entry_point = json.loads(re.search(r"^ENTRYPOINT (.*)", dockerfile, re.MULTILINE)[1])
        image = dict(pair.split("=") for pair in shlex.split(re.search(r"^ENV (.*)", dockerfile, re.MULTILINE)[1]))
        self.env = bare_environment(**image | environment.this_python(), PYTHONPATH=str(root))
        self.env |= {"LISTEN": "127.0.0.1", "PORT": str(self.ports["8000"]), "FLOWER_PORT": str(self.ports["5555"])}
        self.running = {}

    def up(self):
        needs = {name: service.get("depends_on", {}) for name, service in self.services.items()}
        for name in TopologicalSorter(needs).static_order():
            for other, need in needs[name].items():
                self.wait_for(other, need["condition"])
            self.running[name] = self.process(name)
            self.running[name].start()

    def process(self, name):
        service = self.services[name]
        if name == "postgres":  # The image's own entry point does this much with POSTGRES_PASSWORD_FILE.
            assert service["environment"]["POSTGRES_PASSWORD_FILE"] == str(self.secrets / "postgresql")
            return Postgres(self.folder, self.ports["5432"], ["fsync=off"])
        if name == "redis":
            moved = ["--bind", "127.0.0.1", "--port", str(self.ports["6379"]), "--dir", str(self.folder)]
            return Command(name, service["command"] + moved, self.env_of(name), self.folder)
        return Command(name, self.entry_point + service["command"], self.env_of(name), self.folder)

    def env_of(self, name):
        folders = [self.env["PATH"], programs.postgres_folder(), programs.redis_program().resolve().parent]
        return self.env | self.services[name].get("environment", {}) | {"PATH": ":".join(map(str, folders))}

    def wait_for(self, name, condition):
        process = self.running[name]
        if condition == "service_healthy":
            process.wait_until(lambda: self.is_healthy(name))
        elif condition == "service_completed_successfully":
            eventually(lambda: not process.pid)
            assert process.exit_code == 0, process.log.read_text()

    def is_healthy(self, name):
        _, script = self.services[name]["healthcheck"]["test"]
        return subprocess.run(script, shell=True, env=self.env_of(name), capture_output=True).returncode == 0

    def visitor(self):
        secrets = environment.secrets(self.secrets)
        site, flower = (f"http://127.0.0.1:{self.ports[port]}" for port in ("8000", "5555"))
        return Visitor(site, secrets["ADMIN_PASSWORD"], flower, secrets["FLOWER_PASSWORD"])


def test_every_service_runs_and_a_run_succeeds(config, dockerfile, tmp_path, pytestconfig):
    stack = Native(config, dockerfile, tmp_path, pytestconfig.rootpath)
    try:
        stack.up()
        stack.wait_for("demo", "service_completed_successfully")
        stack.visitor().sees_a_run_succeed()
        for name in ("web", "worker", "mentorship"):
            stack.wait_for(name, "service_healthy")
        assert {name for name, process in stack.running.items() if not process.pid} == {"secrets", "release", "demo"}

        for name in ("web", "redis"):
            stack.running[name].kill()
            assert not stack.is_healthy(name)
    finally:
        postgres = stack.running.pop("postgres", None)
        stop_together(stack.running.values(), 0)
        if postgres:
            postgres.stop()


def test_it_has_every_process_of_the_procfile(config):
    services = json.loads(config)["services"]

    assert {name: services[name]["command"] for name in procfile.lines()} == {name: [name] for name in procfile.lines()}


def test_beat_and_workers_hold_no_port_or_name_that_would_stop_scaling(config):
    for name in ("beat", "worker", "mentorship", "watchdog"):
        assert not {"ports", "container_name", "hostname"} & json.loads(config)["services"][name].keys()


def test_ports_are_published_on_loopback_only(config):
    services = json.loads(config)["services"].values()

    assert {port["host_ip"] for service in services for port in service.get("ports", [])} == {"127.0.0.1"}


def test_the_image_is_not_root(dockerfile):
    assert re.findall(r"^USER (.*)", dockerfile, re.MULTILINE)[-1] not in ("root", "0")


def test_production_gets_secrets_of_its_own_and_none_of_the_demos_defaults(config, tmp_path):
    given = json.loads(config)["services"]["web"]["environment"] | {"ENVIRONMENT": "production"}

    one, other = (container.compose_defaults(given | {"SECRETS_DIR": str(tmp_path / name)}) for name in "ab")

    assert not one.keys() & {"JOBS_ARMED", "HTTPS", "STAND_INS_URL"}
    assert not one.items() & other.items()


@pytest.mark.parametrize("name", procfile.DEMO_ONLY)
def test_demo_services_do_nothing_in_production(name, monkeypatch, capsys):
    monkeypatch.setenv("ENVIRONMENT", "production")
    monkeypatch.setattr(container.os, "execvpe", lambda *_: pytest.fail("It started."))

    container.main(name)

    assert "nothing to do" in capsys.readouterr().out
