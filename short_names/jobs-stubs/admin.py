from teei.jobs.admin import *  # noqa: F403
