from collections.abc import Callable
from functools import wraps

from django.conf import settings
from django.db import transaction
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils.crypto import constant_time_compare
from django.views.decorators.cache import never_cache
from django.views.decorators.debug import sensitive_variables
from django.views.decorators.http import require_safe
from prometheus_client import generate_latest

from teei.health import conf
from teei.health.causes import Severity
from teei.health.checkup import checkup
from teei.health.metrics import Metrics
from teei.jobs.compat import framework

View = Callable[[HttpRequest], HttpResponse]

PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"


def for_monitors(view: View) -> View:
    """The token is the only way in, and needs no database: these views must answer while it is down."""

    @wraps(view)
    def guarded(request: HttpRequest) -> HttpResponse:
        if _bears_token(request):
            return view(request)
        error = "Send this deployment's HEALTH_TOKEN as 'Authorization: Bearer <token>'. While unset, it opens nothing."
        return JsonResponse({"error": error}, status=401, headers={"WWW-Authenticate": "Bearer"})

    guarded.login_required = False  # type: ignore[attr-defined]  # For Django's LoginRequiredMiddleware.
    for alias in settings.DATABASES:
        transaction.non_atomic_requests(alias)(guarded)
    return never_cache(require_safe(guarded))


@sensitive_variables()
def _bears_token(request: HttpRequest) -> bool:
    scheme, _, token = request.headers.get("Authorization", "").strip().partition(" ")
    return bool(conf.token()) and scheme.lower() == "bearer" and constant_time_compare(token.strip(), conf.token())


@for_monitors
def jobs(request: HttpRequest) -> HttpResponse:
    assessment = checkup()
    response = JsonResponse(assessment.as_dict(), status=503 if assessment.severity == Severity.CRITICAL else 200)
    framework.keep_out_of_the_log(response)  # Else the ADMINS get a mail for every probe.
    return response


@for_monitors
def metrics(request: HttpRequest) -> HttpResponse:
    return HttpResponse(generate_latest(Metrics(checkup())), content_type=PROMETHEUS_TEXT)
