import gc
import os
import pickle
from pathlib import Path

import dj_database_url

# The tests start hundreds of these processes, and this takes a tenth off each start. Benchmarks go without.
if "PYTEST_VERSION" in os.environ:
    gc.set_threshold(50_000)

SECRET_KEY = "only-for-tests"
INSTALLED_APPS = [
    "django.contrib.contenttypes",
    "django.contrib.auth",
    "django_celery_beat",
    "teei.jobs",
    "teei.health",
    "tests.club",
]
DATABASES = {"default": dj_database_url.parse(os.environ["DATABASE_URL"])}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"

CELERY_BROKER_URL = os.environ["REDIS_URL"]
CELERY_BEAT_SCHEDULER = "teei.jobs.beat.Scheduler"
JOBS_ARMED = ["*"]
JOBS_LANES = {"pair": 2}

# What the test that started this process wants changed.
globals().update(pickle.loads(Path(os.environ["CLUB_SETTINGS"]).read_bytes()))
