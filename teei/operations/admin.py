from django.contrib import admin

from teei.common.admin import LogAdmin, SiteAdmin
from teei.operations.models import FeatureFlag, StaleJob


@admin.register(FeatureFlag)
class FeatureFlagAdmin(SiteAdmin):
    list_display = ["feature", "on"]
    list_editable = ["on"]
    ordering = ["feature"]


@admin.register(StaleJob)
class StaleJobAdmin(LogAdmin):
    list_display = ["name", "noticed_at", "escalated_at", "recovered_at", "reason"]
    search_fields = ["name"]
