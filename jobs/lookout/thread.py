"""The lookout has a thread and a connection to itself, so that it waits for no broker, hook or job."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from uuid import UUID

from teei.jobs import db
from teei.jobs.compat.tasks import this_app
from teei.jobs.db import own
from teei.jobs.db.outage import Outage
from teei.jobs.lookout.challenges import Challenges
from teei.jobs.lookout.sign import SignOfLife

LOOK_EVERY = 0.5
CONFIRM_EVERY = 0.1


class Lookout(threading.Thread):
    """Calls `on_news` when lost work may be waiting to be sent, or `has_session` has changed.

    While its connection works, it calls `on_watch` several times a second.
    """

    def __init__(self, node: UUID, *, on_news: Callable[[], None], on_watch: Callable[[], None]) -> None:
        super().__init__(name="teei-lookout", daemon=True)
        self._app = this_app()
        self._on_news, self._on_watch = on_news, on_watch
        self._sign, self._challenges = SignOfLife(node), Challenges(node)
        self._outage = Outage("watch for lost work")
        self._stopped = False

    @property
    def has_session(self) -> bool:
        return self._sign.is_shown

    @property
    def is_behind_a_pooler(self) -> bool:
        return not self._sign.is_possible

    @property
    def misses_someone(self) -> bool:
        return bool(self._challenges.missing)

    def stop(self) -> None:
        self._stopped = True
        if self.is_alive():
            self.join(timeout=1)

    def run(self) -> None:
        self._app.set_current()
        own.take()
        while not self._stopped:
            try:
                self._watch()
            except Exception as error:
                if not db.is_outage(error):  # The process's other threads log an outage.
                    self._outage.failed(error, expected=db.may_pass(error))
                self._challenges.interrupt()
                self._sign.withdraw()
                with suppress(Exception):  # It may be challenged by now, and must answer before it rests.
                    self._sign.show()
                time.sleep(LOOK_EVERY)
            else:
                self._outage.ended()
        self._sign.withdraw()

    def _watch(self) -> None:
        had_session = self.has_session
        self._sign.show()
        if self._challenges.look(LOOK_EVERY) or self.has_session != had_session:
            self._on_news()
        for _ in range(round(LOOK_EVERY / CONFIRM_EVERY)):
            self._on_watch()
            if self._stopped or not self._sign.lasts(CONFIRM_EVERY):
                return
