from kiosk.settings import *  # noqa: F403

DATABASES = {}
