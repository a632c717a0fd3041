"""`teei up`: the whole site on this machine, until Ctrl-C."""

import signal
import sys
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from teei import extra
from teei.stack import environment, outside, procfile
from teei.stack.errors import StackError
from teei.stack.home import DEFAULT, Home
from teei.stack.ports import LOOPBACK, answers, is_free
from teei.stack.processes import Command, stop_together
from teei.stack.servers import Postgres, Redis
from teei.stack.supervisor import Supervisor
from teei.stack.terminal import say, typed

STEPS = ("release", "demo")
SECONDS_TO_FINISH = 10
PLAIN_WEB = (sys.executable, "-m", "teei.stack.plain_web")


class Stack:
    def __init__(self, home: Home, port: int, flower_port: int) -> None:
        self.home = home
        self.has_flower = extra.has("flower")
        self.ports = {"web": port, "flower": flower_port} if self.has_flower else {"web": port}
        environment.forget_other_brokers()
        self.given = {"ENVIRONMENT": "demo"} | environment.given()
        self.is_demo = environment.is_demo(self.given)
        self.supervisor = Supervisor(say, home.note)
        self.env: dict[str, str] = {}

    def run(self) -> None:
        with self.home.occupied(), ExitStack() as running:
            self._require_ports()
            self._require_named_servers()
            self._fill_environment(self._start_servers(running))
            say("Applying migrations")
            self._command("release").run()
            self._start_processes(running)
            if self.is_demo:
                say("Adding demo rows, and queueing a first run of each job")
                self._command("demo").run()  # After Flower has started, which shows only what it saw happen.
            self.supervisor.require_all_running()
            signal.signal(signal.SIGUSR1, lambda *_: self.supervisor.resume_stopped())
            say(self._directions())
            while True:
                self.supervisor.check(time.monotonic())
                time.sleep(0.2)

    def _require_ports(self) -> None:
        if self.ports["web"] == self.ports.get("flower"):
            raise StackError("The site and Flower cannot share a port. Change --port or --flower-port.")
        for name, port in self.ports.items():
            if not is_free(port):
                flag = "--port" if name == "web" else "--flower-port"
                raise StackError(f"Port {port} is taken. Stop what listens there, or choose another with {flag}.")

    def _require_named_servers(self) -> None:
        for variable, require in (("DATABASE_URL", outside.require_postgres), ("REDIS_URL", outside.require_redis)):
            if variable in self.given:
                say(f"Using the server that {variable} names")
                require(self.given[variable])

    def _start_servers(self, running: ExitStack) -> dict[str, str]:
        urls = {}
        for variable, kind in (("DATABASE_URL", Postgres), ("REDIS_URL", Redis)):
            if variable not in self.given:
                server = kind(self.home.path, self.home.kept_port(kind.__name__.lower()))
                say(f"Starting a private {server.name} on port {server.port}")
                running.callback(server.stop)
                self.supervisor.start(server)
                urls[variable] = server.url
        return urls

    def _fill_environment(self, urls: dict[str, str]) -> None:
        defaults = {"HTTPS": "off", "SITE_URL": self._url("web")} | environment.secrets(self.home.secrets) | urls
        if self.has_flower:
            defaults["FLOWER_URL"] = self._url("flower")
        if self.is_demo:
            defaults |= environment.demo(f"http://{LOOPBACK}:{self.home.kept_port('standins')}")
        self.env = {
            **defaults,
            **self.given,
            **environment.this_python(),
            "DJANGO_SETTINGS_MODULE": "teei.settings",
            "LISTEN": LOOPBACK,
            "PORT": str(self.ports["web"]),
        }
        if self.has_flower:
            self.env["FLOWER_PORT"] = str(self.ports["flower"])
        if self.is_demo:
            self.ports["standins"] = urlsplit(self.env["STAND_INS_URL"]).port or 80
        self.home.save_environment(self.env)

    def _start_processes(self, running: ExitStack) -> None:
        left_out = STEPS + (() if self.is_demo else procfile.DEMO_ONLY) + (() if self.has_flower else ("flower",))
        commands = {name: self._command(name) for name in procfile.lines() if name not in left_out}
        say(f"Starting {', '.join(commands)}")
        running.callback(stop_together, commands.values(), SECONDS_TO_FINISH)
        running.callback(say, "\nStopping. Ctrl-C again does not wait for running jobs.")
        for command in commands.values():
            self.supervisor.start(command)
        for name, port in self.ports.items():
            commands[name].wait_until(partial(answers, port))

    def _command(self, name: str) -> Command:
        plain = name == "web" and not (extra.has("gunicorn") and extra.has("whitenoise"))
        return Command(name, PLAIN_WEB if plain else procfile.command(name), self.env, self.home.logs)

    def _url(self, name: str) -> str:
        return f"http://{LOOPBACK}:{self.ports[name]}"

    def _login(self, variable: str) -> str:
        return f"user admin, password {f'as in {variable}' if variable in self.given else self.env[variable]}"

    def _flower_directions(self) -> list[tuple[str, str]]:
        if self.has_flower:
            return [("Flower", f"{self._url('flower')}/tasks"), ("", self._login("FLOWER_PASSWORD"))]
        return [("Flower", f"To get it, run {extra.install_command('flower')} and start again")]

    def _directions(self) -> str:
        data = "" if self.home.path == DEFAULT.absolute() else f" --data {typed(self.home.path)}"
        rows = [
            ("Admin", f"{self._url('web')}/admin/teei_health/overview/"),
            ("", self._login("ADMIN_PASSWORD")),
            *self._flower_directions(),
            *([("Stand-ins", f"{self._url('standins')}/ (the demo mailbox)")] if self.is_demo else []),
            ("Logs", f"tail -f {typed(self.home.logs)}/*.log"),
            ("Commands", f"{typed(Path(sys.argv[0]))} manage{data} jobs list"),
        ]
        listed = "\n".join(f"  {label:<10} {text}" for label, text in rows)
        return f"\nteei is up. Ctrl-C stops it, and keeps the data.\n\n{listed}\n"
