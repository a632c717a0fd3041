from importlib import import_module

from django.apps import AppConfig


class HealthConfig(AppConfig):
    name = "teei.health"
    label = "teei_health"
    verbose_name = "Job health"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        # Each registers something as it is imported: checks, and receivers of attempts' signals.
        for module in ("checks", "checkins"):
            import_module(f"teei.health.{module}")
