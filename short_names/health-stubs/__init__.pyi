from teei.health import *  # noqa: F403
