from django.apps import AppConfig

import teei.celery  # noqa: F401  Makes the site's Celery app the current one before any job is defined.


class OperationsConfig(AppConfig):
    name = "teei.operations"
