from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render


def home(request: HttpRequest) -> HttpResponse:
    """Public, and makes no query, so it also serves as the web process's health check."""
    context = {
        "environment": settings.ENVIRONMENT,
        "flower_url": settings.HEALTH_FLOWER_URL,
        "stand_ins_url": settings.STAND_INS_URL,
    }
    return render(request, "home.html", context)
