from teei.jobs.beat import *  # noqa: F403
