"""All that health, the admin and the commands read. Nothing here writes."""
