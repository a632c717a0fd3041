from django.conf import settings

from teei.probes.models import Server

SERVERS = [
    ("up", Server.Tier.CRITICAL),
    ("up", Server.Tier.STANDARD),
    ("up", Server.Tier.BACKGROUND),
    ("slow", Server.Tier.CRITICAL),
    ("broken", Server.Tier.CRITICAL),
]


def populate() -> None:
    if not settings.STAND_INS_URL:  # The demo probes nothing but our own stand-ins.
        return
    for number, (manner, tier) in enumerate(SERVERS, start=1):
        url = f"{settings.STAND_INS_URL}/probes/{manner}"
        name = f"Demo server {number} (stand-in, {manner})"
        Server.objects.update_or_create(name=name, defaults={"url": url}, create_defaults={"url": url, "tier": tier})
