"""Real beats and workers under a seeded series of faults, judged by the rows they leave: `python -m tests.chaos`."""
