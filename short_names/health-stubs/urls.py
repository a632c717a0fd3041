from teei.health.urls import *  # noqa: F403
