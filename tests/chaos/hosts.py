"""Where one beat or worker runs: it has its own links to the servers, and either release."""

import sys
from itertools import count

from tests.chaos import workload
from tests.support.cluster import ROOT, Cluster
from tests.upgrade.releases import Process, unpack_release_1


def install_release_1(folder):
    """The real one, with today's workload, by the import name that it has there."""
    (folder / "tests/chaos").mkdir(parents=True)
    (folder / "tests/chaos/__init__.py").touch()
    source = (ROOT / "tests/chaos/workload.py").read_text()
    (folder / "tests/chaos/workload.py").write_text(source.replace("from teei.jobs import", "from jobs import"))
    return unpack_release_1(folder)


class Host(Cluster):
    _all_numbers = count(1)

    def __init__(self, servers, folder, settings, root=ROOT):
        self.database_link, self.broker_link = servers.link_to_database(), servers.link_to_broker()
        urls = self.database_link.route(servers.database_url), self.broker_link.route(servers.broker.url)
        super().__init__(folder, *urls)
        self.settings = {"CELERY_IMPORTS": [workload.__name__], **servers.settings, **settings}
        self._numbers = self._all_numbers
        #: The tree of the release that it starts from now on.
        self.root = root

    @property
    def is_old(self):
        return self.root != ROOT

    def worker(self, *flags, concurrency):
        name = f"{'old-' * self.is_old}w{next(self._numbers)}@test"
        worker = super().worker("-n", name, *flags, concurrency=concurrency, wait=False)
        worker.hostname = name
        return worker

    def start(self, kind, module_and_arguments, settings):
        if self.is_old:
            lanes = {name: it if isinstance(it, int) else it["seats"] for name, it in workload.LANES.items()}
            settings = {**settings, "CELERY_IMPORTS": [workload.__name__], "JOBS_LANES": lanes}
        name, command = f"{kind}-{next(self._numbers)}", [sys.executable, "-m", *module_and_arguments]
        member = Process(
            self, name, command, {**self.environment(settings), "PYTHONPATH": str(self.root)}, self._folder
        )
        member.is_old = self.is_old
        self.members.append(member)
        return member.start()

    def command(self, *arguments):
        """Run a management command to its end, and return what it printed."""
        member = self.manage(*arguments)
        member.wait_until(lambda: member.exit_code == 0)
        return member.output

    def close(self):
        for member in self.members:
            member.kill()
