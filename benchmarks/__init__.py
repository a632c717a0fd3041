"""teei beside its peers, on the same servers. See docs/performance.md."""
