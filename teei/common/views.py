from django.apps import apps
from django.core.signing import BadSignature
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import get_object_or_404, render
from django.utils import timezone
from django.views.decorators.cache import never_cache

from teei.common.meetings import Status, join_links


@never_cache
def join(request: HttpRequest, token: str) -> HttpResponse:
    """The link in a reminder. Only the button counts as attending, because mail scanners follow links."""
    try:
        model, pk, role = join_links.unsign(token).split(":")
    except BadSignature:
        raise Http404 from None
    meeting, now = get_object_or_404(apps.get_model(model), pk=pk), timezone.now()
    ready = meeting.is_open(now) and bool(meeting.room_url)
    if ready and request.method == "POST":
        meeting.join(role, now)
        return HttpResponseRedirect(meeting.room_url)
    ahead = meeting.status == Status.CONFIRMED and now < meeting.ends_at
    with timezone.override(meeting.person(role).time_zone):
        return render(request, "join.html", {"meeting": meeting, "ready": ready, "ahead": ahead})
