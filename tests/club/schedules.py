from celery.schedules import schedule


class Custom(schedule):
    """An interval with an `is_due` of its own, in a module that settings can import."""

    def is_due(self, last_run_at):
        return super().is_due(last_run_at)
