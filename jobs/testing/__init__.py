"""Test your own jobs, with PostgreSQL and no broker. See docs/testing.md."""

from teei.jobs.testing.offline import published
from teei.jobs.testing.once import assert_once
from teei.jobs.testing.running import enqueued, run_job

__all__ = ["assert_once", "enqueued", "published", "run_job"]
