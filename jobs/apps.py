from contextlib import suppress
from importlib import import_module

from django.apps import AppConfig
from django.utils.module_loading import import_string

from teei.jobs import conf


class JobsConfig(AppConfig):
    name = "teei.jobs"
    label = "teei_jobs"
    verbose_name = "Jobs"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        # Each registers something as it is imported: checks, Celery signal receivers, built-in jobs.
        checks = ("checks", "version_checks", "stock_checks", "delivery.broker_checks")
        receivers = ("worker.celery.hooks", "worker.celery.screen", "operations.renames")
        for module in (*checks, *receivers, "outbox", "retention"):
            import_module(f"teei.jobs.{module}")
        # Django imports a backend when it meets a task, but a worker has to find its tasks by ours.
        for backend in conf.task_backends():
            with suppress(ImportError):  # Django's own check names it.
                import_string(backend)
