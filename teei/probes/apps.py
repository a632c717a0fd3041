from django.apps import AppConfig


class ProbesConfig(AppConfig):
    name = "teei.probes"
    verbose_name = "Server probes"
    default_auto_field = "django.db.models.BigAutoField"
