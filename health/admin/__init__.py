"""The dashboard. A project without Django's admin never imports this package."""

from django.contrib import admin

from teei.health.admin.views import IncidentAdmin, OverviewAdmin, RunAdmin
from teei.health.models import Incident, Overview
from teei.jobs import admin as schedule_pages
from teei.jobs.reports import Run

__all__ = ["register"]


def register(site: admin.AdminSite) -> None:
    """Put the dashboard and the schedule pages on a site."""
    schedule_pages.register(site)
    _register_dashboard(site)


def _register_dashboard(site: admin.AdminSite) -> None:
    for model, pages in ((Overview, OverviewAdmin), (Incident, IncidentAdmin), (Run, RunAdmin)):
        if not site.is_registered(model):
            site.register(model, pages)


_register_dashboard(admin.site)
