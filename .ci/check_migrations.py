"""Fails if a model has changed with no migration to match."""

import os
import tempfile

from django.core.management import execute_from_command_line

from teei.stack.servers import Postgres, Redis

with (
    tempfile.TemporaryDirectory() as folder,
    Postgres(folder, options=["fsync=off"]) as postgres,
    Redis(folder) as redis,
):
    os.environ.update(
        DJANGO_SETTINGS_MODULE="teei.settings", SECRET_KEY="unused", DATABASE_URL=postgres.url, REDIS_URL=redis.url
    )
    execute_from_command_line(["manage.py", "makemigrations", "--check", "--dry-run"])
