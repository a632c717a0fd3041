"""What only the workers of the next release import."""

from jobs import job


@job
def novelty(run):
    pass
