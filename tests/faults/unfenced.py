"""A negative control. A worker that imports this commits its effects without asking whether it holds the run."""

from jobs import fence

assert "FOR KEY SHARE" in fence.HELD
fence.HELD = "WITH held AS (SELECT)"
