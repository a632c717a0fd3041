from typing import Any

from django import forms
from django.contrib import admin
from django.db import models
from django.db.models import Count, OuterRef, QuerySet, Subquery
from django.http import HttpRequest

from teei.common.admin import SiteAdmin
from teei.probes.models import Round, Server, Snapshot


class Evidence(admin.ModelAdmin):
    """Only a round writes these rows."""

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


@admin.register(Server)
class ServerAdmin(SiteAdmin):
    list_display = ["name", "host", "tier", "last_seen", "due_at", "enabled"]
    list_filter = ["tier", "enabled"]
    search_fields = ["name"]
    ordering = ["name"]
    formfield_overrides = {models.URLField: {"form_class": forms.URLField, "assume_scheme": "https"}}

    def get_queryset(self, request: HttpRequest) -> QuerySet[Server]:
        latest = Snapshot.objects.filter(server=OuterRef("pk")).order_by("-due_at")
        return super().get_queryset(request).annotate(last_state=Subquery(latest.values("state")[:1]))

    def save_model(self, request: HttpRequest, obj: Server, form: Any, change: bool) -> None:
        obj.save()
        obj.apply_tier()

    @admin.display(description="last probe", ordering="last_state")
    def last_seen(self, server: Any) -> str | None:
        return server.last_state and Snapshot.State(server.last_state).label


@admin.register(Round)
class RoundAdmin(Evidence):
    list_display = ["started_at", "claimed", "probed", "progress"]
    fields = ["id", "started_at", "servers", "probed", "progress"]
    list_filter = ["cut_short"]
    ordering = ["-started_at"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Round]:
        def count(model: Any) -> Subquery:
            return Subquery(
                model.objects.filter(round=OuterRef("pk")).values("round").annotate(n=Count("*")).values("n")
            )

        return super().get_queryset(request).annotate(taken=count(Round.servers.through), done=count(Snapshot))

    def claimed(self, round: Any) -> int:
        return round.taken or 0

    def probed(self, round: Any) -> int:
        return round.done or 0

    def progress(self, round: Any) -> str:
        if self.probed(round) < self.claimed(round) and round.unprobed().exists():
            return "Cut short" if round.cut_short else "Under way"
        return "Cut short, then finished" if round.cut_short else "Finished"


@admin.register(Snapshot)
class SnapshotAdmin(Evidence):
    list_display = ["server", "probed_at", "state", "genuine", "detail"]
    readonly_fields = ["genuine"]
    list_filter = ["state"]
    search_fields = ["server__name"]
    ordering = ["-probed_at"]

    @admin.display(boolean=True, description="genuine")
    def genuine(self, snapshot: Snapshot) -> bool:
        return snapshot.is_genuine()
