from teei.health.admin import *  # noqa: F403
