from celery import Celery

app = Celery("verify")
app.config_from_object("django.conf:settings", namespace="CELERY")
