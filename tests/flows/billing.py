"""Bill many customers through a payment stand-in on three workers, of which two are killed. The run is stopped once.

Exits 1 unless each customer was charged once, and each charge is recorded once.
"""

import argparse
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.support.waiting import until


class Provider(ThreadingHTTPServer):
    """As payment services do, it answers a repeated idempotency key with the first charge."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Charging)
        self.charges, self.by_key, self.requests, self.lock = [], {}, 0, threading.Lock()
        #: From this many charges on, each new one is made and its answer is held back.
        self.hold_from, self.released = float("inf"), threading.Event()

    def charge(self, customer, key):
        with self.lock:
            self.requests += 1
            if key not in self.by_key or not key:
                self.by_key[key] = len(self.charges)
                self.charges.append(customer)
            number, released = self.by_key[key], self.released
        if number >= self.hold_from:
            released.wait()
        return number

    @contextmanager
    def holding(self, callers):
        """Until that many callers have each been charged, and do not know it."""
        with self.lock:
            self.hold_from, self.released = len(self.charges), threading.Event()
        try:
            until(lambda: len(self.charges) >= self.hold_from + callers, what="charges in flight")
            yield
        finally:
            self.hold_from = float("inf")
            self.released.set()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # Callers are killed.
            super().handle_error(request, client_address)


class Charging(BaseHTTPRequestHandler):
    protocol_version, wbufsize = "HTTP/1.1", -1

    def do_POST(self):
        answer = str(self.server.charge(int(self.path[1:]), self.headers["Idempotency-Key"])).encode()
        self.send_response_only(200)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)


def trial(cluster, customers, size, *, sends_keys=True, say=print):
    """Returns the violations."""
    from teei.jobs import operations
    from teei.jobs.models import Attempt
    from tests.club.models import Member, Note
    from tests.flows import billing_jobs

    def reach(share):
        until(lambda: len(provider.charges) >= share * customers, 600, "more charges")

    Member.objects.bulk_create((Member() for _ in range(customers)), batch_size=10_000)
    with Provider() as provider, ExitStack() as stack:
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        stack.callback(provider.shutdown)
        port = provider.server_address[1]
        cluster.settings.update(
            CELERY_IMPORTS=[billing_jobs.__name__], BILLING_PORT=port, BILLING_SENDS_KEYS=sends_keys
        )
        workers = [cluster.worker("--prefetch-multiplier", "1") for _ in range(3)]
        began, handle = time.monotonic(), billing_jobs.bill.enqueue(size)
        for share in (0.1, 0.3):
            reach(share)
            with provider.holding(6):
                workers.pop(0).kill()
                workers.append(cluster.worker("--prefetch-multiplier", "1"))
            say(f"Killed a worker at {len(provider.charges):,} charges.")
        reach(0.5)
        with provider.holding(1):
            operations.stop(handle.id, who="the trial")
        stopped_as = until(lambda: handle.outcome, what="the stop")
        say(f"Stopped at {len(provider.charges):,} charges, of which {Note.objects.count():,} are recorded.")
        operations.retry(handle.id, who="the trial")
        until(lambda: handle.outcome, 600, "the end")

    attempts = Counter(Attempt.objects.values_list("outcome", flat=True))
    say(f"{len(provider.charges):,} charges from {provider.requests:,} requests, in {time.monotonic() - began:.0f} s.")
    say(f"Attempts: {', '.join(f'{count} {outcome}' for outcome, count in attempts.most_common())}.")
    made = sorted(f"{customer} {number}" for number, customer in enumerate(provider.charges))
    checks = {
        "each customer is charged once": sorted(provider.charges)
        == sorted(Member.objects.values_list("pk", flat=True)),
        "each charge is recorded once": sorted(Note.texts()) == made,
        "both kills cut off an attempt": attempts["lost"] >= 2,
        "the stop ended it, and the retry finished it": (stopped_as, handle.result) == ("cancelled", customers),
    }
    return [check for check, holds in checks.items() if not holds]


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.flows.billing", description=__doc__)
    parser.add_argument("--customers", type=int, default=200_000)
    customers = parser.parse_args().customers
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    from tests.chaos.servers import Servers

    with tempfile.TemporaryDirectory() as folder, Servers(Path(folder), pooled=False, broker="redis") as servers:
        servers.set_up_django()
        from django.core.management import call_command

        from tests.support.cluster import Cluster

        call_command("migrate", verbosity=0)
        cluster = Cluster(Path(folder), servers.database_url, servers.broker.url)
        try:
            violations = trial(cluster, customers, size=max(1, customers // 40))
        finally:
            for member in cluster.members:
                member.kill()
    print("".join(f"VIOLATED: {each}.\n" for each in violations) or "Each charge was made once, and recorded once.")
    return bool(violations)


if __name__ == "__main__":
    sys.exit(main())
