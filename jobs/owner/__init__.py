"""What the one beat that holds the lease does: follow the rows, turn slots into runs, and recover lost work."""
