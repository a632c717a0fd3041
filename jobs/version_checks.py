"""System checks of what is installed beside us."""

from importlib.util import find_spec
from typing import Any

from django.core import checks
from django.core.checks import CheckMessage, Error, Warning

from teei.jobs.compat import support
from teei.jobs.compat.sentry import SENTRY
from teei.jobs.compat.tasks import this_app


@checks.register("jobs")
def check_versions(**_: Any) -> list[CheckMessage]:
    found: list[CheckMessage] = [Error(reason, id="teei.E012") for reason in support.obstacles(this_app())]
    for tested in support.untested():
        hint = f"Install '{tested}', or a newer teei."
        found.append(Warning(f"teei has not been tested with {tested.found}.", hint=hint, id="teei.W011"))
    if SENTRY.too_old or SENTRY.too_new:
        message = (
            f"teei cannot use {SENTRY.found}: it sends no check-ins or alerts, and takes no arguments out of events."
        )
        found.append(Warning(message, hint=f"Install '{SENTRY}'.", id="teei.W012"))
    return found


@checks.register("jobs")
def check_driver(**_: Any) -> list[CheckMessage]:
    if not find_spec("psycopg2"):
        return []
    message = "psycopg2 is installed, but teei needs psycopg 3, which Django therefore uses for the whole project."
    hint = (
        "Port any code that hands psycopg2's classes to Django's connections, or catches its errors. Then uninstall "
        "psycopg2, or add 'teei.W013' to SILENCED_SYSTEM_CHECKS if something else needs it."
    )
    return [Warning(message, hint=hint, id="teei.W013")]
