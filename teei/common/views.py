from django.apps import apps
from django.core.signing import BadSignature
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import render
from django.utils import timezone
from django.views.decorators.cache import never_cache

from teei.common.meetings import Status, join_links

STRAY = "/ .,;)]>'\""  # What a mail program or a hand may copy along with a link.


@never_cache
def join(request: HttpRequest, token: str = "") -> HttpResponse:
    """A person's own link. Only the button counts as attending, because mail scanners follow links."""
    try:
        model, pk, role = join_links.unsign(token.rstrip(STRAY)).split(":")
    except BadSignature:
        return render(request, "bad_link.html", status=404)
    if not (meeting := apps.get_model(model).objects.filter(pk=pk).first()):
        return render(request, "bad_link.html", {"deleted": True}, status=404)
    now = timezone.now()
    is_open = meeting.is_open(now)
    if is_open and meeting.room_url and request.method == "POST":
        meeting.join(role, now)
        return HttpResponseRedirect(meeting.room_url)
    context = {
        "meeting": meeting,
        "open": is_open,
        "begun": now >= meeting.starts_at,
        "called_off": meeting.status in (Status.CANCELLED, Status.DECLINED),
    }
    with timezone.override(meeting.person(role).time_zone):
        return render(request, "join.html", context)
