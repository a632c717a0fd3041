"""Looking at the schedule as a whole, for `jobs plan` and the admin. Nothing here writes."""
