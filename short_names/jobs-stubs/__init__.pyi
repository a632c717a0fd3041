from teei.jobs import *  # noqa: F403
