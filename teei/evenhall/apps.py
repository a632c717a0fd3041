from django.apps import AppConfig


class EvenhallConfig(AppConfig):
    name = "teei.evenhall"
    verbose_name = "Evenhall partnership"
    default_auto_field = "django.db.models.BigAutoField"
