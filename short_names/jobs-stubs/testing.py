from teei.jobs.testing import *  # noqa: F403
