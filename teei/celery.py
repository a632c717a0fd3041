import os

from celery import Celery, signals
from celery.worker.control import inspect_command

from teei.startup import require_database

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "teei.settings")

app = Celery("teei")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()

signals.worker_init.connect(require_database)
signals.beat_init.connect(require_database)


@inspect_command()
def conf(state: object, **options: object) -> dict[str, str]:
    """Replaces Celery's own, which hands Flower every Django setting, URLs with passwords and tokens included."""
    return {"settings": "not shown, because they hold secrets"}
