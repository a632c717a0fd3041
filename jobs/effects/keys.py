"""Keys: how a business fact becomes a row under a unique constraint, and how keys follow a rename."""

from collections.abc import Iterable
from datetime import UTC, date, datetime
from hashlib import blake2b
from typing import Any, TypeAlias
from uuid import UUID

from teei.jobs import db
from teei.jobs.db import tenants
from teei.jobs.effects import witness
from teei.jobs.effects.fence import array
from teei.jobs.models import Alias, RunSummary
from teei.jobs.policies.policy import Policy

Key: TypeAlias = "str | int | UUID | date | tuple[Key, ...] | list[Any]"

# A job's keys are stored under its first name.
KNOWN = """
SELECT replace(digest::text, '-', '') AS digest, run_id FROM teei_jobs_key
WHERE job = coalesce((SELECT root FROM teei_jobs_alias WHERE name = %(job)s), %(job)s)
    AND digest = ANY(%(digests)s::uuid[])
"""

MERGE_KEYS = """
INSERT INTO teei_jobs_key (job, digest, run_id, created_at)
SELECT %(root)s, digest, run_id, created_at FROM teei_jobs_key WHERE job = ANY(%(names)s) AND job <> %(root)s
ON CONFLICT DO NOTHING
"""


def text(key: Any) -> str:
    """A key as text. Anything whose `str()` could differ between two runs is refused."""
    if isinstance(key, str) and key:
        return key
    if isinstance(key, (int, UUID)):
        return str(key)
    if isinstance(key, date):
        return (key.astimezone(UTC) if isinstance(key, datetime) and key.tzinfo else key).isoformat()
    if isinstance(key, (tuple, list)) and key:
        # Escaped, so that ("a:b", "c") and ("a", "b:c") stay apart.
        return ":".join(part if part == "" else text(part).replace("\\", "\\\\").replace(":", "\\:") for part in key)
    raise TypeError(
        f"A key names a business fact with a non-empty string, an integer, a UUID, a date, or a tuple of them, such "
        f"as f'{{booking.pk}}:reminder'. This one is {'empty' if key in ('', (), []) else type(key).__name__}."
    )


def digest(scope: str, key: Any, tenant: str | None = None) -> str:
    """32 hex digits, stored as a UUID. Stored keys depend on this exact recipe: it can never change."""
    spelled, tenant = text(key), tenants.scope() if tenant is None else tenant
    # As a salt, a tenant's name cannot be mistaken for a part of any key. An empty salt is the same as none.
    salt = _hashed(tenant).digest() if tenant else b""
    digested = _hashed(f"{scope}\0{spelled}", salt).hexdigest()
    witness.present.named(digested, spelled)
    return digested


def _hashed(spelled: str, salt: bytes = b"") -> blake2b:
    return blake2b(spelled.encode(errors="surrogatepass"), digest_size=16, salt=salt)


def effect(key: Any, sweep: str = "", tenant: str | None = None) -> str:
    return digest(f"effect:{sweep}", key, tenant)


def enqueued(key: Any) -> str:
    return digest("enqueue", key)


def known(job: str, digests: Iterable[str]) -> dict[str, UUID]:
    """Those of the digests that are committed, each with the run that took it."""
    return {row["digest"]: row["run_id"] for row in db.rows(KNOWN, job=job, digests=array(digests))}


def follow_rename(policy: Policy) -> None:
    """Keep a renamed job's keys under its first name, for good: `previous_names` can then be dropped."""
    if not policy.previous_names:
        return
    names = [*policy.previous_names, policy.name]
    roots = dict(Alias.objects.filter(name__in=names).values_list("name", "root"))
    if len(roots) == len(set(names)) and len(set(roots.values())) == 1:
        return
    root = roots.get(names[0], names[0])
    with db.atomic():
        db.rows(MERGE_KEYS, root=root, names=[*names, *roots.values()])
        Alias.objects.filter(root__in=roots.values()).update(root=root)
        Alias.objects.bulk_create([Alias(name=name, root=root) for name in {root, *names}], ignore_conflicts=True)
        marker = RunSummary.objects.filter(subject__in=map(RunSummary.of_job, names)).order_by("last_run").last()
        if marker:
            marker.subject, marker.listed = RunSummary.of_job(policy.name), None  # It has no setbacks yet.
            RunSummary.objects.bulk_create([marker], ignore_conflicts=True)
