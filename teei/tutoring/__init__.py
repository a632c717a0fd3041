"""The language programme: volunteers tutor learners, one to one."""
