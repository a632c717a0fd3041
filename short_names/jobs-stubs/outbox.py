from teei.jobs.outbox import *  # noqa: F403
