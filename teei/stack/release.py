"""The Procfile's `release` step: migrate, and make the first admin user if ADMIN_PASSWORD is set."""

import os

import django
from django.contrib.auth import get_user_model
from django.core.management import execute_from_command_line

from teei import env


def create_first_admin(password: str) -> None:
    """Only while there is no superuser, so that a changed password or a renamed account stays as it was left."""
    users = get_user_model().objects
    if not users.filter(is_superuser=True).exists() and not users.filter(username="admin").exists():
        users.create_superuser("admin", password=password)


def main() -> None:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "teei.settings")
    django.setup()
    execute_from_command_line(["teei", "migrate", "--no-input"])
    if password := env.text("ADMIN_PASSWORD"):
        create_first_admin(password)


if __name__ == "__main__":
    main()
