"""Watches the job under test from between it and the world: its statements, its commits, its mail and its tasks."""

import re
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial, partialmethod
from pathlib import Path
from typing import Any
from unittest import mock
from uuid import UUID

from celery import Celery
from django.conf import settings
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.utils import CursorWrapper
from django.utils.module_loading import import_string

from teei.jobs import db
from teei.jobs.compat.publishing import Recorder
from teei.jobs.effects import witness
from teei.jobs.effects.witness import Deed, Witness
from teei.jobs.worker.attempt import Attempt

# For the job's own statements. The engine announces its writes through `Witness`.
WRITE = re.compile(r'\b(INSERT INTO|(?<!FOR )(?<!KEY )(?<!DO )UPDATE|DELETE FROM|MERGE INTO)\s+"?(\w+)', re.IGNORECASE)
READ = re.compile(r'\b(FROM)\s+"?(\w+)', re.IGNORECASE)
VERBS = {"I": "inserts into", "U": "updates", "D": "deletes from", "M": "merges into", "F": "reads"}
MACHINERY = re.compile(r"(teei\.jobs|django|celery|contextlib|functools|threading|concurrent|unittest|sentry_sdk)\b")

_actor: ContextVar[str | None] = ContextVar("teei_actor", default=None)
_attempt: ContextVar[Attempt | None] = ContextVar("teei_staged_attempt", default=None)
_ours: ContextVar[tuple[Deed, Collection[str]] | None] = ContextVar("teei_deed", default=None)


class Crash(BaseException):
    """The process is gone: no `except Exception` sees it, and no `finally` gets to write."""


class Stage(Witness):
    """A scenario overrides the hooks, which are called only from inside the job's own code."""

    def __init__(self) -> None:
        #: What the story calls each run.
        self.cast: dict[UUID, str] = {}
        self.story: list[str] = []
        self.commits = 0
        #: How often the code of a run or of a child came to an end, or went on to wait.
        self.turns = 0
        self.has_waited = False
        #: Outside calls made inside a transaction, which a rollback cannot take back.
        self.leaks: list[str] = []
        self.backends: set[int] = set()
        #: For each child, what the story calls the run at the top of its flow.
        self._children: dict[UUID, str] = {}
        self._keys: dict[str, str] = {}
        self._lock = threading.Lock()

    def before_commit(self, actor: str, number: int, connection: BaseDatabaseWrapper) -> None:
        pass

    def after_commit(self, actor: str, number: int) -> None:
        pass

    def before_effect(self) -> None:
        pass

    def before_outcome(self, actor: str, number: int) -> None:
        pass

    @property
    def attempt(self) -> Attempt | None:
        """The one whose code is running."""
        return _attempt.get()

    def tell(self, actor: str, what: str, where: str = "") -> None:
        if (attempt := self.attempt) and attempt.claim.run_id in self._children:
            actor = f"{actor}'s child {attempt.claim.job.rpartition('.')[2]}"
        self.story.append(f"{actor} {what}  ({where})" if where else f"{actor} {what}")

    @contextmanager
    def watching(self) -> Iterator[None]:
        taps: list[tuple[Any, str, Callable[..., Any]]] = [
            (CursorWrapper, "execute", self._execute),
            (CursorWrapper, "executemany", self._execute),
            (BaseDatabaseWrapper, "commit", self._commit),
            (import_string(settings.EMAIL_BACKEND), "send_messages", self._mail),
            (Celery, "send_task", self._publish),
        ]
        with ExitStack() as stack:
            for owner, name, tap in taps:
                stack.enter_context(mock.patch.object(owner, name, partialmethod(_call, tap, getattr(owner, name))))
            stack.enter_context(mock.patch.object(witness, "present", self))
            stack.enter_context(mock.patch.object(db, "call", db.rows))  # It would go past the cursor's tap.
            yield

    @contextmanager
    def performing(self, attempt: Attempt) -> Iterator[None]:
        run_id, parent = attempt.claim.run_id, attempt.claim.parent_id
        if parent and (above := self.cast.get(parent) or self._children.get(parent)):
            self._children[run_id] = above
        if not (actor := self.cast.get(run_id) or self._children.get(run_id)):
            yield
            return
        tokens = _actor.set(actor), _attempt.set(attempt)
        try:
            yield
            if attempt.result and attempt.result.waiting:
                self.has_waited = True
                self.tell(actor, "waits, and will start again from its top")
            with self._lock:
                self.turns = number = self.turns + 1
            self.before_outcome(actor, number)
        except Crash:
            attempt.result = None
            raise
        finally:
            _actor.reset(tokens[0])
            _attempt.reset(tokens[1])

    @contextmanager
    def writing(self, deed: Deed = "bookkeeping", digests: Collection[str] = ()) -> Iterator[None]:
        token = _ours.set((deed, digests))
        try:
            yield
        finally:
            _ours.reset(token)

    def named(self, digest: str, key: str) -> None:
        self._keys[digest] = key

    def _execute(self, real: Any, cursor: Any, sql: Any, *more: Any, **named: Any) -> Any:
        run = partial(real, cursor, sql, *more, **named)
        if not (actor := _actor.get()):
            return run()
        self.backends.add(cursor.db.connection.info.backend_pid if cursor.db.vendor == "postgresql" else 0)
        ours = _ours.get()
        told = partial(self._tell_deed, actor, *ours) if ours else partial(self._tell_statement, actor, str(sql))
        if (ours or WRITE.search(str(sql))) and cursor.db.get_autocommit():
            return self._pass_commit(actor, cursor.db, lambda: (run(), told())[0])
        result = run()
        told()
        return result

    def _commit(self, real: Any, connection: BaseDatabaseWrapper) -> None:
        if not (actor := _actor.get()):
            return real(connection)
        try:
            self._pass_commit(actor, connection, partial(real, connection))
        except Crash:
            connection.rollback()  # It also forgets the on_commit callbacks, as a dead process does.
            raise

    def _pass_commit(self, actor: str, connection: BaseDatabaseWrapper, commit: Callable[[], Any]) -> Any:
        with self._lock:
            self.commits = number = self.commits + 1
        self.before_commit(actor, number, connection)
        result = commit()
        if not connection.get_autocommit():
            self.tell(actor, "commits")
        self.after_commit(actor, number)
        return result

    def _mail(self, real: Any, backend: Any, messages: Any) -> Any:
        for message in (messages := list(messages)):
            self._leave(f"sends the mail {str(message.subject)!r}", "jobs.outbox.send_mail(message, key=...)")
        return real(backend, messages)

    def _publish(self, real: Any, app: Celery, name: str, *more: Any, **options: Any) -> Any:
        if not isinstance(options.get("producer"), Recorder):
            self._leave(f"publishes {name}", "jobs.outbox.send_task(signature, key=...)")
        return real(app, name, *more, **options)

    def _leave(self, what: str, instead: str) -> None:
        if actor := _actor.get():
            self.before_effect()
            self.tell(actor, what, _caller())
            if db.connection().in_atomic_block:
                self.leaks.append(
                    f"It {what} inside a transaction ({_caller()}). A rollback cannot take that back, and the retry "
                    f"does it again. Call {instead} there instead."
                )

    def _tell_deed(self, actor: str, deed: Deed, digests: Collection[str]) -> None:
        names = ", ".join(repr(self._keys.get(digest, digest)[:80]) for digest in list(digests)[:3])
        if deed == "keys":
            self.tell(
                actor, f"asks for the key{'s' * (len(digests) > 1)} {names}{', ...' * (len(digests) > 3)}", _caller()
            )
        elif deed == "enqueue":
            self.tell(actor, f"enqueues with {f'the key {names}' if digests else 'no key'}", _caller())

    def _tell_statement(self, actor: str, sql: str) -> None:
        if (match := WRITE.search(sql) or READ.search(sql)) and not match[2].startswith("teei_jobs_"):
            self.tell(actor, f"{VERBS[match[1][0].upper()]} {match[2]}", _caller())


def _call(instance: Any, tap: Callable[..., Any], real: Any, /, *args: Any, **kwargs: Any) -> Any:
    return tap(real, instance, *args, **kwargs)


def _caller() -> str:
    """The line of the user's code that led here."""
    frame: Any = sys._getframe()
    while frame and MACHINERY.match(frame.f_globals.get("__name__", "")):
        frame = frame.f_back
    if not frame or frame.f_globals.get("__name__") == "asgiref.sync":  # The line is in another thread.
        return ""
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"
