"""Test your own jobs, with no broker. See docs/testing.md."""

from teei.jobs.testing.capturing import capture
from teei.jobs.testing.offline import published
from teei.jobs.testing.once import assert_once
from teei.jobs.testing.running import enqueued, run_job

__all__ = ["assert_once", "capture", "enqueued", "published", "run_job"]
