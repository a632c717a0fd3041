from typing import Any

from django.contrib import admin
from django.db.models import Count, QuerySet
from django.http import HttpRequest

from teei.evenhall.models import Change, Referral, Sync


class WrittenBySync:
    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


class Changes(WrittenBySync, admin.TabularInline):
    model = Change
    can_delete = False

    def get_queryset(self, request: HttpRequest) -> QuerySet[Change]:
        return super().get_queryset(request).select_related("sync", "referral")


@admin.register(Referral)
class ReferralAdmin(admin.ModelAdmin):
    list_display = ["learner", "course", "status", "asked_at"]
    list_filter = ["status"]
    search_fields = ["learner", "course", "reference"]
    readonly_fields = ["asked_at"]
    inlines = [Changes]


@admin.register(Sync)
class SyncAdmin(WrittenBySync, admin.ModelAdmin):
    list_display = ["slot", "referrals", "changed", "finished_at"]
    fields = ["slot", "referrals", "changed", "finished_at"]
    list_per_page = 30
    inlines = [Changes]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Sync]:
        return super().get_queryset(request).annotate(change_count=Count("changes")).order_by("-slot")

    def referrals(self, sync: Sync) -> int:
        return len(sync.asked)

    def changed(self, sync: Any) -> int:
        return sync.change_count
