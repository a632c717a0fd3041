"""The brokers that a trial can run on. `scripts/brokers` installs those other than Redis."""

import os
import shutil
import subprocess

import kombu
from amqp.exceptions import AMQPError

from teei.stack import programs
from teei.stack.errors import StackError
from teei.stack.files import write_private
from teei.stack.ports import LOOPBACK, free_port, is_free
from teei.stack.processes import Command
from teei.stack.servers import Redis, Server


def find(name):
    for program in programs.candidates(name):
        return program.resolve()
    raise StackError(f"{name} was not found. `scripts/brokers` installs it.")


class Valkey(Redis):
    def _spawn(self, _redis, *arguments, **options):
        return super()._spawn(find("valkey-server"), *arguments, **options)


class RabbitMQ(Server):
    """One node, with a port mapper of its own. It waits `consumer_timeout` seconds for an acknowledgement."""

    def __init__(self, directory, consumer_timeout, forgetful=False):
        super().__init__("RabbitMQ", directory, None)
        self.consumer_timeout = consumer_timeout
        self._forgetful, self._starts = forgetful, 0
        self._scripts = find("rabbitmq-server").parent
        mapper_port = free_port()
        self._environment = {
            # conda-forge has the scripts in lib/rabbitmq/sbin, and Erlang in bin.
            "PATH": f"{self._scripts.parents[2] / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(self._home),
            "LANG": "C.UTF-8",
            "ERL_EPMD_ADDRESS": LOOPBACK,
            "ERL_EPMD_PORT": str(mapper_port),
            # Erlang would otherwise listen on every interface, and spin on cores that the workers need.
            "ERL_AFLAGS": "-kernel inet_dist_use_interface {127,0,0,1} +sbwt none +sbwtdcpu none +sbwtdio none",
            "RABBITMQ_NODENAME": "teei@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONF_ENV_FILE": str(self._home / "none.conf"),
            "RABBITMQ_CONFIG_FILE": str(self._home / "rabbitmq.conf"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(self._home / "advanced.config"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self._home / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(self._home / "data"),
            "RABBITMQ_LOG_BASE": str(self._home),
            "RABBITMQ_LOGS": "-",
        }
        # If RabbitMQ found none, it would start one as a daemon and leave it behind.
        self._mapper, self._mapper_port = Command("epmd", ["epmd"], self._environment, self.log.parent), mapper_port

    def __enter__(self):
        try:
            self._mapper.start().wait_until(lambda: not is_free(self._mapper_port))
            return self.start()
        except BaseException:
            self._mapper.kill()
            raise

    def __exit__(self, *exception):
        self.kill()
        self._mapper.kill()

    @property
    def url(self):
        return f"amqp://teei:{self.password}@{LOOPBACK}:{self.port}//"

    def control(self, *arguments):
        command = [self._scripts / "rabbitmqctl", "--silent", *arguments]
        return subprocess.run(command, env=self._environment, capture_output=True, text=True, check=True).stdout

    def _launch(self):
        self._starts += 1
        if self._forgetful and self._starts % 2 == 0:
            shutil.rmtree(self._home / "data")
        self._home.mkdir(mode=0o700, exist_ok=True)
        settings = {
            "listeners.tcp.1": f"{LOOPBACK}:{self.port}",
            "default_user": "teei",
            "default_pass": self.password,
            "consumer_timeout": self.consumer_timeout * 1000,
            "log.console.level": "warning",
        }
        write_private(self._home / "rabbitmq.conf", "".join(f"{name} = {value}\n" for name, value in settings.items()))
        # By default it looks for overdue acknowledgements once a minute.
        write_private(self._home / "advanced.config", "[{rabbit, [{channel_tick_interval, 500}]}].\n")
        self._spawn(self._scripts / "rabbitmq-server", env=self._environment, cwd=self._home)

    def _answers(self):
        try:
            with kombu.Connection(self.url, connect_timeout=2) as connection:
                connection.ensure_connection(max_retries=0)
        except (kombu.exceptions.OperationalError, AMQPError):
            return False
        return True


def _rabbitmq(folder):
    """Every other restart loses its data, and the timeout is shorter than many freezes and some runs."""
    return RabbitMQ(folder, consumer_timeout=5, forgetful=True)


#: By name: what makes the server, and the settings of every process that uses it.
BROKERS = {
    "redis": (lambda folder: Redis(folder, persist=False), {}),
    "valkey": (lambda folder: Valkey(folder, persist=False), {}),
    "rabbitmq": (_rabbitmq, {}),
    "rabbitmq-quorum": (_rabbitmq, {"CELERY_TASK_DEFAULT_QUEUE_TYPE": "quorum"}),
}
