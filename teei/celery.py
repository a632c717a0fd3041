import os

from celery import Celery, signals

from teei.startup import require_database

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "teei.settings")

app = Celery("teei")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()

signals.worker_init.connect(require_database)
signals.beat_init.connect(require_database)
