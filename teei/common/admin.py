from collections.abc import Callable
from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest


class PersonAdmin(admin.ModelAdmin):
    list_display = ["name", "email", "time_zone"]
    search_fields = ["name", "email"]


class LogAdmin(admin.ModelAdmin):
    """Rows that only jobs write."""

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


def row_action(method: Callable[[Any], bool], done: str, refused: str = "") -> Any:
    """An admin action that calls a model's method on each chosen row, and says which rows it did not apply to."""

    def action(model_admin: admin.ModelAdmin, request: HttpRequest, queryset: QuerySet) -> None:
        for row in queryset:
            if method(row):
                model_admin.log_change(request, row, f"{done.capitalize()}.")
                messages.success(request, f"{row}: {done}.")
            else:
                messages.warning(request, f"{row}: not {done}, because {refused}.")

    action.__name__ = method.__name__
    verb = method.__name__.replace("_", " ").capitalize()
    return admin.action(action, permissions=["change"], description=f"{verb}: selected %(verbose_name_plural)s")
