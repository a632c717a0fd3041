from typing import Any

from django.conf import settings
from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.loader import render_to_string
from django.template.response import TemplateResponse
from django.urls import path, reverse
from django.utils import timezone

from teei.common.admin import SiteAdmin
from teei.common.calendar import LIVE
from teei.common.forms import clashes_of, when
from teei.common.meetings import ROLES, Meeting, Status
from teei.common.steps import SEND_LINKS, Step


class MeetingAdmin(SiteAdmin):
    """A meeting is added by a form and then changed only by steps. To move one, cancel it and book another."""

    steps: list[Step]
    add_fields: list[str]
    list_filter = ["status"]
    change_form_template = "admin/meeting.html"

    class Media:
        css = {"all": ["teei/meetings.css"]}

    def may_take_steps(self, request: HttpRequest) -> bool:
        return super().has_change_permission(request)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return obj is None and self.may_take_steps(request)

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return super().get_fields(request, obj) if obj else self.add_fields

    def save_model(self, request: HttpRequest, obj: Meeting, form: Any, change: bool) -> None:
        obj.book()

    def response_post_save_add(self, request: HttpRequest, obj: Meeting) -> HttpResponseRedirect:
        if self.has_view_permission(request, obj):
            return HttpResponseRedirect(self.url("change", obj.pk))  # Its next step is there.
        return super().response_post_save_add(request, obj)

    def why_keep(self, meeting: Meeting) -> str:
        if meeting.status in LIVE:
            step = "Decline" if meeting.status == Status.REQUESTED else "Cancel"
            return f"Nobody would be told. {step} it instead, which writes to both people."
        if meeting.room_url and meeting.row.with_idle_room(timezone.now()).exists():
            return "Its room has not been removed yet. Try again after the next clean-up, in five minutes."
        return ""

    # Steps

    def get_urls(self) -> list[Any]:
        view, name = self.admin_site.admin_view(self.step_view), f"{self.opts.app_label}_{self.opts.model_name}_step"
        return [path("<int:pk>/step/<name>/", view, name=name), *super().get_urls()]

    def url(self, page: str, *args: Any) -> str:
        return reverse(f"admin:{self.opts.app_label}_{self.opts.model_name}_{page}", args=args)

    @transaction.atomic
    def take(self, request: HttpRequest, step: Step, meeting: Meeting) -> None:
        if getattr(meeting, step.name)():
            self.log_change(request, meeting, f"{step.done.capitalize()}.")
            messages.success(request, f"{meeting}: {step.done}. Both people get an email.")
        else:
            why = step.obstacle(meeting.row.first() or meeting) or step.otherwise
            messages.warning(request, f"{meeting}: not {step.done}, because {why}.")

    def step_view(self, request: HttpRequest, pk: int, name: str) -> HttpResponse:
        if not self.may_take_steps(request):
            raise PermissionDenied
        if not (step := next((step for step in self.steps if step.name == name), None)):
            raise Http404
        meeting, page = self.get_queryset(request).filter(pk=pk).first(), self.url("change", pk)
        if meeting and request.method == "POST":
            self.take(request, step, meeting)
        elif meeting and not step.obstacle(meeting):
            context = {"title": f"{step.label} this {meeting.noun}?", "opts": self.opts, "back": page}
            context |= {"meeting": meeting, "step": step, **self.admin_site.each_context(request)}
            return TemplateResponse(request, "admin/meeting_step.html", context)
        return HttpResponseRedirect(page)

    def get_actions(self, request: HttpRequest) -> Any:
        def action(step: Step) -> tuple[Any, str, str]:
            def take_each(_: Any, request: HttpRequest, meetings: Any) -> None:
                for meeting in meetings:
                    self.take(request, step, meeting)

            return take_each, step.name, f"{step.label}: selected %(verbose_name_plural)s"

        steps = {step.name: action(step) for step in self.steps} if self.may_take_steps(request) else {}
        return steps | super().get_actions(request)

    def buttons(self, meeting: Meeting, steps: list[Step]) -> str:
        offered = [(step, self.url("step", meeting.pk, step.name)) for step in steps if not step.obstacle(meeting)]
        return render_to_string("admin/meeting_buttons.html", {"offered": offered})

    # What the pages show

    def get_list_display(self, request: HttpRequest) -> Any:
        return [*self.list_display, *(["next_step"] if self.may_take_steps(request) else [])]

    def next_step(self, meeting: Meeting) -> str:
        return self.buttons(meeting, [step for step in self.steps if step is not SEND_LINKS])

    @admin.display(description="room")
    def room(self, meeting: Meeting) -> str:
        if not meeting.room_url:
            return "Not made yet" if meeting.status in LIVE else "None"
        return "Removed" if meeting.room_deleted_at else "Made"

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        if meeting := context["original"]:
            in_charge = self.may_take_steps(request)  # A link lets its holder into the room, so looking is not enough.
            context |= {
                "title": meeting.noun.capitalize(),
                "buttons": self.buttons(meeting, self.steps if in_charge else []),
                "clashes": clashes_of(meeting) if meeting.status in LIVE else [],
                "people": [about(meeting, role, with_link=in_charge) for role in ROLES],
                "show_delete": meeting.status not in LIVE,
            }
        return super().render_change_form(request, context, *args, **kwargs)


def about(meeting: Meeting, role: str, *, with_link: bool) -> dict[str, Any]:
    usable = with_link and settings.SITE_URL and meeting.status == Status.CONFIRMED
    return {
        "role": meeting.people[role],
        "person": meeting.person(role),
        "link": meeting.join_link(role) if usable else "",
        "mail": link_mail(meeting, role),
        "attendance": attendance(meeting, role),
    }


def link_mail(meeting: Meeting, role: str) -> str:
    outcome = meeting.link_outcome(role)
    if outcome not in (None, "succeeded"):
        return "Could not be sent. Check the address, and send the links again."
    if not outcome and meeting.status == Status.CONFIRMED and getattr(meeting, f"{role}_link_mail"):
        return "Waiting for the mail server"
    if outcome or meeting.told_in_time(role):
        return "Sent"
    return "Goes when the request is accepted" if meeting.status == Status.REQUESTED else "None on record"


def attendance(meeting: Meeting, role: str) -> str:
    if joined_at := getattr(meeting, f"{role}_joined_at"):
        return f"Joined {when(joined_at)}"
    if meeting.status in (Status.NO_SHOW, Status.NO_LINK):
        return "Absent" if meeting.told_in_time(role) else "Absent, but had no link in time that we know of"
    if meeting.status == Status.NO_ROOM:
        return "Had no room to join"
    return "Has not joined" if meeting.status in LIVE else "Not expected: it was called off"
