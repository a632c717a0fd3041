import signal
import time
from argparse import ArgumentParser, ArgumentTypeError
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from teei.health.watchdog import channels, messages, sending
from teei.health.watchdog.background import in_thread
from teei.health.watchdog.passes import LONGEST_SENDING, Watchdog
from teei.jobs import conf, db, reports

PATIENCE = 15


def seconds(least: float, most: float, typed: str) -> float:
    with suppress(ValueError):
        if least <= (value := float(typed.strip().lower().removesuffix("s"))) <= most:
            return value
    raise ArgumentTypeError(f"{typed!r} is not a number of seconds from {least:g} to {most:g}")


class Command(BaseCommand):
    help = "Alert when health goes wrong, and when it recovers. Needs neither beat nor Redis, and is safe to run twice."
    requires_system_checks = ["health"]  # A fault elsewhere in the project is no reason to stop watching.

    def add_arguments(self, parser: ArgumentParser) -> None:
        mode = parser.add_mutually_exclusive_group()
        mode.add_argument("--once", action="store_true", help="make one pass, send its alerts, and exit")
        mode.add_argument("--test-alert", action="store_true", help="send a test through each channel, and exit")
        parser.add_argument(
            "--interval", type=partial(seconds, 0.1, 3600), default=5, help="seconds between passes (default: 5)"
        )
        parser.add_argument(
            "--patience",
            type=partial(seconds, 0, 86400),
            help=f"seconds that a problem must last before its alert (default: {PATIENCE}, or 0 with --once)",
        )

    def handle(self, *args: Any, **options: Any) -> None:
        if options["test_alert"]:
            return self._test_channels()
        if unfit := db.unfit():
            raise CommandError(unfit)
        with suppress(Exception):  # Each pass tries again, and alerts if it still fails.
            reports.load_tasks()
        if conf.armed() == []:
            self.stderr.write("JOBS_ARMED arms nothing here, so this watchdog sends no alert and no ping.")
        elif not channels.configured():
            self.stderr.write(channels.NONE)
        patience = options["patience"] if options["patience"] is not None else 0 if options["once"] else PATIENCE
        watchdog = Watchdog(timedelta(seconds=patience))
        if options["once"]:
            watchdog.make_pass()
            watchdog.finish()
        else:
            self._keep_watch(watchdog, options["interval"])

    def _keep_watch(self, watchdog: Watchdog, interval: float) -> None:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            watchdog.make_pass()
            self.stdout.write("Watching.")
            self.stdout.flush()
            while True:
                time.sleep(interval)
                watchdog.make_pass()
        watchdog.finish(timeout=2)

    def _test_channels(self) -> None:
        message = messages.test()
        tries = {to: in_thread(partial(to.send, message)) for to in channels.configured()}
        if not tries:
            raise CommandError(channels.NONE)
        errors = dict.fromkeys(tries, "")
        for channel, sent in tries.items():
            try:
                sent.result(LONGEST_SENDING)
                self.stdout.write(f"{channel.label}: sent.")
            except Exception as error:
                errors[channel] = channels.explain(error)
                self.stdout.write(f"{channel.label}: NOT SENT. {errors[channel]}")
        with suppress(Exception):  # A test needs no database.
            in_thread(partial(sending.record_test, message, errors)).result(channels.TIMEOUT)
        if failed := sum(map(bool, errors.values())):
            raise CommandError(f"{failed} of {len(tries)} channels did not take the test alert.")
