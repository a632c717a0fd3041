import gc
import os
import pickle
from pathlib import Path

import dj_database_url
from kombu import Exchange, Queue

gc.set_threshold(50_000)

SECRET_KEY = "only-for-tests"
DATABASES = {"default": dj_database_url.parse(os.environ["DATABASE_URL"])}
TIME_ZONE = "UTC"

CELERY_BROKER_URL = os.environ["REDIS_URL"]
CELERY_BEAT_MAX_LOOP_INTERVAL = 0.2
CELERY_RESULT_EXTENDED = True
CELERY_TASK_TRACK_STARTED = True
CELERY_TASK_SEND_SENT_EVENT = True
CELERY_WORKER_SEND_TASK_EVENTS = True
CELERY_WORKER_LOST_WAIT = 0.5
CELERY_TASK_ROUTES = ["tests.parity.project.diary.router", {"by_map": {"queue": "other"}}]
CELERY_TASK_QUEUES = [
    *(Queue(name, Exchange(name), name) for name in ("celery", "other", "held", "unread")),
    Queue("news", Exchange("papers"), "news.sport"),
]

# The apps, the scheduler, and the rest of the set-up.
globals().update(pickle.loads(Path(os.environ["CLUB_SETTINGS"]).read_bytes()))
