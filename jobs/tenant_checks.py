"""System checks for a project with tenants."""

from collections.abc import Iterator
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.checks import CheckMessage, Error, Warning
from django.core.exceptions import ImproperlyConfigured

from teei.jobs import conf, db
from teei.jobs.compat.surroundings import moves_search_path

#: Any other library is noticed only if it has a backend that moves the search path.
LIBRARIES = ("django_tenants", "tenant_schemas", "django_pgschemas", "django_multitenant", "django_scopes")
SHARED_LABELS = ("teei_jobs", "teei_health", "django_celery_beat")


def messages() -> Iterator[CheckMessage]:
    try:
        conf.key_scope()
    except ImproperlyConfigured as error:
        yield Error(str(error), id="teei.E030")
    has_tenants = any(map(apps.is_installed, LIBRARIES)) or moves_search_path(db.connection())
    if has_tenants and not hasattr(settings, "JOBS_KEY_SCOPE"):
        yield Warning(
            "This project has tenants, and they share one set of keys: once one has used a key such as 'invoice:7', "
            "that effect, run or mail is dropped for every other.",
            hint="Set JOBS_KEY_SCOPE to a function that names the current tenant, after reading docs/tenants.md: it "
            "forgets the stored keys. If each of your keys names its tenant already, set it to None.",
            id="teei.W030",
        )
    if has_tenants:
        yield from _shared_apps()


def _shared_apps() -> Iterator[CheckMessage]:
    shared, of_tenants = getattr(settings, "SHARED_APPS", None), getattr(settings, "TENANT_APPS", ())
    for app in apps.get_app_configs():
        if app.label in SHARED_LABELS and (_lists(of_tenants, app) or not (shared is None or _lists(shared, app))):
            yield Warning(
                f"{app.name!r} must be in SHARED_APPS under that name, and not in TENANT_APPS: beat, the workers and "
                "health read no tenant's copy of its tables.",
                hint="To schedule work for a tenant, see docs/tenants.md.",
                id="teei.W031",
            )


def _lists(names: Any, app: Any) -> bool:
    """As django-tenants reads such a list."""
    return app.name in names or f"{type(app).__module__}.{type(app).__name__}" in names
