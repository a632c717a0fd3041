"""What a sweep's threads take over from the job's own, so that a row's function cannot tell them apart.

The project's hooks cannot be run again for each thread: they would count, trace and lock again. So what they left
is copied instead, from every place where that can be done safely. A `threading.local` is not such a place.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import copy_context
from typing import Any

from django.core.cache import caches
from django.core.exceptions import ImproperlyConfigured
from django.db import Error, connections

from teei.jobs.compat import sentry, surroundings
from teei.jobs.compat.tasks import this_app
from teei.jobs.db import own, tenants

# PostgreSQL does not list a setting that a project made up, such as app.tenant. So those are found where they are read.
# The roles come last, since they may lack the right to set the others.
SET_IN_SESSION = r"""
SELECT name, current_setting(name, true) FROM (
    SELECT name, 1 FROM pg_settings WHERE source = 'session' AND name NOT LIKE 'transaction%'
    UNION SELECT (regexp_matches(source, 'current_setting\s*\(\s*''(\w+\.[\w.]+)''', 'gi'))[1], 2 FROM (
        SELECT concat(qual, with_check) FROM pg_policies
        UNION SELECT prosrc FROM pg_proc WHERE prosrc ILIKE '%current_setting%'
    ) AS readers (source)
    UNION VALUES ('session_authorization', 3), ('role', 4)
) AS names (name, turn) WHERE current_setting(name, true) IS NOT NULL ORDER BY turn
"""

READ = "SELECT name, current_setting(name, true) FROM unnest(%s::text[]) AS name"


class Inheritance:
    """Made in the job's thread, which then only waits."""

    def __init__(self) -> None:
        self._tenant = tenants.current()
        self._connections = [(each, _settings_of(each)) for each in connections.all(initialized_only=True)]
        self._app, self._task, self._context = this_app(), surroundings.running_task(), copy_context()

    @contextmanager
    def taken(self) -> Iterator[None]:
        surroundings.adopt(self._context)
        for alias in caches:  # They came along with the language and the time zone, and may not be safe to share.
            with suppress(AttributeError):
                del caches[alias]
        self._app.set_current()
        with ExitStack() as stack:
            stack.callback(connections.close_all)
            stack.enter_context(surroundings.as_running(*self._task))
            stack.enter_context(sentry.own_scope())  # A scope has one current span, which threads would fight over.
            for source, settings in self._connections:
                surroundings.copy_backend_state(source, connections[source.alias])
                if source.vendor == "postgresql":  # Django's pool has four by default, and the job holds one.
                    connections[source.alias].settings_dict = own.with_timeouts(source.settings_dict, pool=False)
                stack.enter_context(_set_on(connections[source.alias], settings))
            self._require_same_tenant()
            yield

    def _require_same_tenant(self) -> None:
        if (tenant := tenants.current()) != self._tenant:
            raise ImproperlyConfigured(
                f"The job is in the tenant {self._tenant or None!r}, but a thread of its sweep is in "
                f"{tenant or None!r}. Keep the tenant in a ContextVar or on the connection, and not in a "
                "threading.local; or sweep with concurrency=1."
            )


def _settings_of(connection: Any) -> dict[str, str]:
    if connection.vendor != "postgresql" or connection.connection is None:
        return {}
    with connection.cursor() as cursor:
        cursor.execute(SET_IN_SESSION)
        settings = dict(cursor.fetchall())
    if surroundings.moves_search_path(connection):
        settings.pop("search_path", None)
    return settings


@contextmanager
def _set_on(connection: Any, settings: dict[str, str]) -> Iterator[None]:
    """They are put back afterwards, since the session may go on in a pool."""
    before = []
    try:
        if settings:
            with connection.cursor() as cursor:
                cursor.execute(READ, [list(settings)])
                for name, value in cursor.fetchall():
                    if value != settings[name]:
                        cursor.execute("SELECT set_config(%s, %s, false)", [name, settings[name]])
                        before.append([name, value])
        yield
    finally:
        if before and connection.connection is not None:
            with suppress(Error), connection.cursor() as cursor:
                cursor.executemany("SELECT set_config(%s, %s, false)", before[::-1])
