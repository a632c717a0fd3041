import os

from psycopg.conninfo import conninfo_to_dict

SECRET_KEY = "for this check only"
_address = conninfo_to_dict(os.environ["DATABASE_URL"])
DATABASES = {"default": {"ENGINE": "django.db.backends.postgresql", "NAME": _address["dbname"], "OPTIONS": _address}}
INSTALLED_APPS = ["django.contrib.contenttypes", "django.contrib.auth", "django_celery_beat", "jobs", "health"]

CELERY_BROKER_URL = os.environ["REDIS_URL"]
CELERY_IMPORTS = ["shop.tasks"]
CELERY_BEAT_SCHEDULER = "jobs.beat.Scheduler"
CELERY_BEAT_SCHEDULE = {"restock": {"task": "shop.tasks.restock", "schedule": 2}}
JOBS_ARMED = ["*"]
