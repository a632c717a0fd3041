from tenant_schemas_celery.app import CeleryApp

app = CeleryApp("tenants")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()
