"""A process's sign of life: a lock of its database session, which the kernel closes when the process dies."""

import os
import time
from typing import Any
from uuid import UUID
from weakref import WeakSet

from teei.jobs import db
from teei.jobs.compat import waits
from teei.jobs.ledger import nodes

_signs: "WeakSet[SignOfLife]" = WeakSet()


class SignOfLife:
    """For one thread, whose connection it uses."""

    def __init__(self, node: UUID) -> None:
        self._node = node
        self._raw: Any = None
        self.is_shown = False
        #: Behind a pooler a session belongs to no one process, so there is no sign to show.
        self.is_possible = True
        _signs.add(self)

    def show(self) -> None:
        connection = db.connection()
        connection.ensure_connection()
        if connection.connection is not self._raw:
            self._raw = connection.connection
            self.is_shown = self.is_possible = nodes.show_life(self._node, self._raw.info.backend_pid)

    def withdraw(self) -> None:
        self._raw, self.is_shown = None, False
        db.disconnect()

    def lasts(self, seconds: float) -> bool:
        """Wait that long. False at once if the server says anything unasked, as it does when it ends a session."""
        if self._raw is None:
            time.sleep(seconds)
            return True
        return not waits.is_ready(self._raw, seconds)

    def disown(self) -> None:
        """A forked child would keep the session open after its parent's death. To close it would end it for both."""
        raw, self._raw = self._raw, None
        if raw is not None and not raw.closed:
            with open(os.devnull) as nothing:
                os.dup2(nothing.fileno(), raw.fileno(), inheritable=False)


def _disown_all() -> None:
    for sign in _signs:
        sign.disown()


os.register_at_fork(after_in_child=_disown_all)
