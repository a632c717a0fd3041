"""What only the workers of the next release import."""

from teei.jobs import job


@job
def novelty(run):
    pass
