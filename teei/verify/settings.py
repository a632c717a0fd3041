"""The least that a project needs. Everything else, the lease included, is at its default."""

import os

from teei import env

SECRET_KEY = "signs nothing"
INSTALLED_APPS = ["django.contrib.contenttypes", "django.contrib.auth", "django_celery_beat", "teei.jobs"]
DATABASES = {"default": env.database("DATABASE_URL")}
USE_TZ = True
TIME_ZONE = "UTC"

CELERY_BROKER_URL = os.environ["REDIS_URL"]
CELERY_IMPORTS = ["teei.verify.guarded", "teei.verify.naive"]
CELERY_BEAT_SCHEDULER = "teei.jobs.beat.Scheduler"
JOBS_ARMED = ["*"]
