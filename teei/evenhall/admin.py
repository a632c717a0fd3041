from typing import Any

from django.contrib import admin
from django.core.exceptions import ValidationError
from django.db.models import Count, QuerySet
from django.http import HttpRequest

from teei.common.admin import SiteAdmin
from teei.common.forms import EditForm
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


class ReferralForm(EditForm):
    def check(self, data: dict[str, Any]) -> None:
        if not self.is_new:
            return
        same = Referral.objects.open().filter(learner__iexact=data["learner"], course__iexact=data["course"]).first()
        if same:
            raise ValidationError(
                f"{same.learner} is referred to this course already, as {same.reference}. "
                "If this is another person, add something to the name that tells them apart."
            )


@admin.register(Referral)
class ReferralAdmin(SiteAdmin):
    form = ReferralForm
    list_display = ["learner", "course", "status", "reference", "asked_at"]
    list_filter = ["status"]
    search_fields = ["learner", "course", "reference"]
    inlines = [Changes]

    def get_readonly_fields(self, request: HttpRequest, obj: Referral | None = None) -> list[str]:
        return ["reference", "asked_at"] if obj else []  # A new form would show a reference that is never saved.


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
