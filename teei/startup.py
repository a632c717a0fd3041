from typing import Any

from django.db import OperationalError, connection


def require_database(**signal_arguments: Any) -> None:
    """A process that starts without its database looks alive and does nothing, so the deployment should fail."""
    try:
        connection.ensure_connection()
    except OperationalError as error:
        reason = str(error).strip().partition("\n")[0]
        # SystemExit, because Celery logs any Exception from a signal handler and goes on.
        raise SystemExit(
            f"Refusing to start without the database ({reason}). Start it, or correct DATABASE_URL."
        ) from None
    connection.close()  # Or forked children would share it.
