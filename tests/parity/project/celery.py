from celery import Celery

app = Celery("parity", task_cls="tests.parity.project.diary:Noting", include=["tests.parity.project.tasks"])
app.config_from_object("django.conf:settings", namespace="CELERY")
