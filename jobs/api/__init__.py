"""What a project calls: `@job`, `enqueue`, and the `run` that a job receives."""
