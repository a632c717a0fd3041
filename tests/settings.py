"""The site's settings plus the club's app. conftest.py starts the servers and fills in their addresses."""

import gc
import os

os.environ.update(
    SECRET_KEY="only-for-tests",
    DATABASE_URL="postgres://teei@%2Fno-server-yet/teei",
    REDIS_URL="redis+socket:///no-server-yet",
    HTTPS="off",
)

from teei.settings import *  # noqa: F403
from teei.settings import INSTALLED_APPS, JOBS_LANES

gc.set_threshold(50_000)  # Collecting as often as Python does by default slows every test.

INSTALLED_APPS = [*INSTALLED_APPS, "tests.club"]
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
WHITENOISE_AUTOREFRESH = True  # Else each test client indexes every static file.

CELERY_BEAT_SCHEDULE = {}
JOBS_ARMED = ["*"]
JOBS_DEPLOYMENT = JOBS_OWNER = "default"
JOBS_LANES = {**JOBS_LANES, "pair": 2}
