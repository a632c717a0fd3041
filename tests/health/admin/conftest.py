import pytest
from django.contrib.auth.models import Permission, User
from django.test import Client

from teei.health.models import Alert
from teei.jobs import operations
from teei.jobs.models import Node
from tests.club.models import Member
from tests.health.admin import jobs
from tests.health.admin.helpers import key, latest, open_incident, schedule, url
from tests.health.admin.jobs import MARKUP
from tests.support import driver
from tests.support.browser import browser, visit  # noqa: F401


@pytest.fixture
def staff(worker):
    """Makes a client for a member of staff who has just these permissions."""

    def log_in(*codenames):
        user = User.objects.create_user(f"user{User.objects.count()}", is_staff=True)
        user.user_permissions.set(Permission.objects.filter(codename__in=codenames))
        client = Client()
        client.force_login(user)
        return client

    return log_in


@pytest.fixture
def mixed(settings, worker):
    schedule(settings, worker, {"a-fine": jobs.fine, "m-partial": jobs.partial, "z-broken": jobs.broken})


@pytest.fixture
def every_page(settings, worker):
    """The URL of each kind of page, with markup in every name, error, key, result and note."""
    Member.objects.bulk_create(Member(name=name) for name in ["", "bad", *[""] * 6])
    settings.HEALTH_FLOWER_URL = "https://flower.invalid"
    tasks = {MARKUP: jobs.broken, "fine": jobs.fine, "fan": jobs.fan_out, "flow": jobs.flow, "w" * 150: jobs.walk}
    schedule(settings, worker, tasks, hours=2)
    incident = open_incident(key(MARKUP), MARKUP, note=MARKUP)
    open_incident("peer:x", f"Peer {MARKUP}", cause="peer")
    facts = {"deployment": "default", "kind": "opened", "title": MARKUP, "message": {}, "created_at": driver.now()}
    Alert.objects.create(incident=incident, channel_label=MARKUP, error=MARKUP, tries=2, **facts)
    operations.settle(latest(MARKUP).pk, who=MARKUP, why=MARKUP)
    Node.objects.filter(kind="worker").update(name=MARKUP, host=MARKUP, queues=[MARKUP], versions={"teei": MARKUP})
    return [
        url("overview", q=MARKUP[:4]),
        url("overview"),
        url("overview_workers"),
        *(url("overview_job", key=each) for each in (key(MARKUP), key("w" * 150), f"job:{jobs.fine.name}")),
        *(url("run_change", latest(name).pk) for name in tasks),
        url("run_changelist"),
        url("run_changelist", job=MARKUP, q=MARKUP),
        url("run_retry", id=latest(MARKUP).pk),
        url("incident_changelist"),
        url("incident_silence", id=incident.pk),
        url("overview_run", id=latest(MARKUP).cursor.periodic_task_id),
    ]
