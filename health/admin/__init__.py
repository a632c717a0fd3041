"""The dashboard. Only Django's admin imports this package, so a project without the admin never does."""

from django.contrib import admin

from teei.health.admin.views import IncidentAdmin, OverviewAdmin, RunAdmin
from teei.health.models import Incident, Overview
from teei.jobs.models import Run

admin.site.register(Overview, OverviewAdmin)
admin.site.register(Incident, IncidentAdmin)
admin.site.register(Run, RunAdmin)
