import math


def spread(seconds):
    """The count, the median, the 90th percentile and the longest, as text."""
    ranked = sorted(seconds)
    return [str(len(ranked)), *(f"{ranked[math.ceil(share * len(ranked)) - 1]:.1f}" for share in (0.5, 0.9, 1))]
