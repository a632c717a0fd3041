"""The rules behind verdicts. Pure: each is a function of a snapshot, which carries the time."""
