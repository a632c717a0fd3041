from django.apps import AppConfig


class HealthConfig(AppConfig):
    name = "health"
    label = "teei_health"
    verbose_name = "Health"
    default_auto_field = "django.db.models.BigAutoField"
