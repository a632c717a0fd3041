import os

import dj_database_url

SECRET_KEY = "for this check only"
DATABASES = {"default": dj_database_url.config()}
INSTALLED_APPS = ["django.contrib.contenttypes", "django.contrib.auth", "django_celery_beat", "jobs", "health"]

CELERY_BROKER_URL = os.environ["REDIS_URL"]
CELERY_IMPORTS = ["shop.tasks"]
CELERY_BEAT_SCHEDULER = "jobs.beat.Scheduler"
CELERY_BEAT_SCHEDULE = {"restock": {"task": "shop.tasks.restock", "schedule": 2}}
JOBS_ARMED = ["*"]
