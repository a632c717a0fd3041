"""How each task is treated: what `@job` and `JOBS_TASKS` say, and which tasks this process knows."""
