"""A second submit of the same form does nothing, and says what the first did."""

import hashlib
import json
from collections.abc import Callable
from typing import Any
from uuid import UUID

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.html import strip_tags
from django.utils.safestring import SafeData

from teei.jobs import db
from teei.jobs.ledger import submissions
from teei.jobs.text import storable

REPEATED = "That form had already been submitted, so nothing more was done."
UNFINISHED = "The first request is still at work, or was cut short. Check what it did before you try again."


def once(request: HttpRequest, view: Callable[[], Any], back: str = "") -> HttpResponse:
    """`view` redirects when it has acted. Any other answer, as with an error in a field, leaves the form unspent.

    Django masks the CSRF token anew for each page that it draws. So the token names one showing of a form, even of
    one of Django's own. A script that sends its token in a header has no form, and each of its requests counts.
    """
    if not request.POST.get("csrfmiddlewaretoken") or db.unfit():
        return view()
    posted = json.dumps([request.user.get_username(), request.get_full_path(), sorted(request.POST.lists())])
    digest = UUID(bytes=hashlib.sha256(posted.encode()).digest()[:16])
    if first := submissions.earlier(digest):
        # After a double click the browser shows only the second answer.
        outcome = (first.said and f"The first time: {first.said}") if first.destination else UNFINISHED
        messages.info(request, f"{REPEATED} {outcome}".strip())
        return redirect(first.destination or back or request.get_full_path())
    said_before = len(_messages(request))
    try:
        response = view()
    except (PermissionDenied, Http404):  # After any other error, a part of it may have been done.
        submissions.give_back(digest)
        raise
    if response is not None and (destination := response.get("Location")):
        submissions.finish(digest, destination, storable(" ".join(_messages(request)[said_before:]), 2000))
    else:
        submissions.give_back(digest)
    return response


def _messages(request: HttpRequest) -> list[str]:
    """Those that wait to be shown, which they still will be."""
    storage: Any = messages.get_messages(request)
    texts = [strip_tags(str(each)) if isinstance(each.message, SafeData) else str(each) for each in storage]
    storage.used = False
    return texts
