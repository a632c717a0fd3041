"""The negative control: the job as it is written, with every guard taken away that can be from outside."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any
from unittest import mock
from uuid import uuid4

from django.db.models import QuerySet

from teei.jobs.effects import keys, row_claims
from teei.jobs.effects.sweeps.rows import Rows
from teei.jobs.worker.attempt import current

#: A loop that ends when an UPDATE matches nothing must still end.
MOST_PRETENDED_MATCHES = 1000

DESCRIPTION = "every key new, claims and select_for_update() not binding, and every update() claiming a match"


@contextmanager
def removed() -> Iterator[None]:
    """Unique constraints stay, as do a sweep's place and the filter of a queryset."""
    digest, update, lock = keys.digest, QuerySet.update, QuerySet.select_for_update
    pretended = count()

    def never_seen(scope: str, key: Any, tenant: str | None = None) -> str:
        return digest(scope, key, tenant) if scope == "call" else uuid4().hex

    def always_matches(queryset: QuerySet[Any], /, **changes: Any) -> int:
        matched = update(queryset, **changes)
        return matched if _is_ours(queryset) else matched or int(next(pretended) < MOST_PRETENDED_MATCHES)

    def unlocked(queryset: QuerySet[Any], /, *args: Any, **kwargs: Any) -> QuerySet[Any]:
        return lock(queryset, *args, **kwargs) if _is_ours(queryset) else queryset.all()

    def own_table(rows: Rows) -> str:
        attempt = current.get()
        return f"{attempt and attempt.claim.tag} {rows.meta.db_table}"

    with (
        mock.patch.object(keys, "digest", never_seen),
        mock.patch.object(row_claims, "_scope", own_table),
        mock.patch.object(QuerySet, "update", always_matches),
        mock.patch.object(QuerySet, "select_for_update", unlocked),
    ):
        yield


def _is_ours(queryset: QuerySet[Any]) -> bool:
    return queryset.model._meta.app_label == "teei_jobs"
