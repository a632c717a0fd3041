from jobs.outbox.http import fetch

__all__ = ["fetch"]
