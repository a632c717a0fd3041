from teei.jobs.backend import *  # noqa: F403
