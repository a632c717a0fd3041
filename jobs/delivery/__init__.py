"""Getting a message to a worker for each run that could start. Any message may be lost or doubled."""
