"""Each peer as a program: `fill N` makes a backlog of small jobs, and `work` runs them."""
