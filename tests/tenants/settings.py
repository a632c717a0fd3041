from tests.club.settings import *  # noqa: F403
from tests.club.settings import DATABASES, INSTALLED_APPS

SHARED_APPS = INSTALLED_APPS = ["django_tenants", *INSTALLED_APPS, "tests.tenants"]
TENANT_APPS = ["tests.club"]
TENANT_MODEL = "tenants.Tenant"
DATABASES["default"]["ENGINE"] = "django_tenants.postgresql_backend"
DATABASE_ROUTERS = ["django_tenants.routers.TenantSyncRouter"]
