"""Words and badges for the dashboard. Django imports this even without the admin, so it imports none of that."""

from datetime import datetime, timedelta
from typing import Any
from urllib.parse import urlencode

from django import template
from django.urls import reverse
from django.utils import timezone
from django.utils.html import format_html

from teei.health.wording import UNITS, duration

register = template.Library()

LABELS = {
    "ok": "OK",
    "undispatched": "Not dispatched",
    "timed_out": "Timed out",
    "interrupted": "Handed back",
    "schedule": "Scheduled",
    "enqueue": "Enqueued",
}
#: The tone sets the colour and, unless the state has an icon of its own, the icon.
TONES = {
    "ok": ("ok", "healthy", "succeeded", "recovered", "owner", "idle"),
    "warning": ("warning", "degraded", "retrying", "silent"),
    "critical": ("critical", "failed", "undispatched", "uncertain", "timed_out", "lost", "cut off", "died"),
    "busy": ("running", "continued", "went on to wait", "busy"),
}
TONE_OF = {state: tone for tone, states in TONES.items() for state in states}
ICONS = {"paused": "paused", "unknown": "unknown", "uncertain": "unknown", "waiting": "waiting"}


@register.filter
def label(state: str) -> str:
    return LABELS.get(state) or str(state).capitalize()


@register.filter
def tone(state: str) -> str:
    return TONE_OF.get(state, "quiet")


@register.simple_tag
def icon(name: str) -> str:
    return format_html('<svg class="teei-icon" aria-hidden="true"><use href="#teei-icon-{}"/></svg>', name)


@register.simple_tag
def badge(state: str, severity: str = "ok") -> str:
    """A state as an icon and a word. A severity worse than ok sets the tone, and is read out."""
    if severity == "ok":
        return _badge(tone(state), ICONS.get(state, tone(state)), label(state))
    spoken = format_html('<span class="visually-hidden">{}: </span>{}', label(severity), label(state))
    return _badge(severity, severity, label(state) if state == severity else spoken)


def _badge(tone: str, picture: str, text: str) -> str:
    return format_html('<span class="teei-badge teei-{}">{}{}</span>', tone, icon(picture), text)


register.filter(duration)


@register.filter
def after(later: datetime, earlier: datetime) -> timedelta:
    return later - earlier


@register.filter
def number(count: int) -> str:
    return f"{count:,}"


@register.filter
def stamp(moment: datetime | None) -> str:
    return f"{timezone.localtime(moment):%Y-%m-%d %H:%M:%S %Z}" if moment else "—"


@register.simple_tag(takes_context=True)
def when(context: template.Context, moment: datetime | None, otherwise: str = "—") -> str:
    """A time by its distance from the database's now, with the full time a hover away."""
    if not moment:
        return format_html('<span class="teei-none">{}</span>', otherwise)
    ahead = (moment - context["now"]).total_seconds()
    # A unit takes over where it rounds to two, so that 89 minutes is never "1 h".
    unit, size = next(((unit, size) for unit, size in UNITS if abs(ahead) >= 1.5 * size), UNITS[-1])
    distance = f"{round(abs(ahead) / size):,} {unit}"
    words = "now" if abs(ahead) < 1 else f"in {distance}" if ahead > 0 else f"{distance} ago"
    return format_html('<time datetime="{}" title="{}">{}</time>', moment.isoformat(), stamp(moment), words)


@register.simple_tag(takes_context=True)
def link(context: template.Context, name: str, query: dict[str, Any] | None = None, /, **more: Any) -> str:
    """An admin URL with a query string."""
    addresses = vars(context["request"]).setdefault("teei_addresses", {})  # A page has the same few on every row.
    if name not in addresses:
        addresses[name] = reverse(f"admin:{name}", current_app=context["request"].current_app)
    return f"{addresses[name]}?{urlencode({**(query or {}), **more})}"


@register.simple_tag(takes_context=True)
def act(context: template.Context, name: str, target: Any) -> str:
    """The URL of an operation on one target, which comes back to this page."""
    return link(context, name, id=target, next=context["request"].get_full_path())
