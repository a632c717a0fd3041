from celery.schedules import crontab
from django.contrib.auth.models import Permission, User
from django.test import Client
from django_celery_beat.models import PeriodicTask

from tests.support.engine import SimulatedBeat

TASKS = "/admin/django_celery_beat/periodictask/"
CRONTABS = "/admin/django_celery_beat/crontabschedule/"


def entry(schedule=None, task="note", **more):
    return {"task": f"tests.club.tasks.{task}", "schedule": schedule or crontab(0, 7), **more}


def pin(now=None, **entries):
    return SimulatedBeat(entries).tick(now)


def url(name, page="change"):
    return f"{TASKS}{PeriodicTask.objects.get(name=name).pk}/{page}/"


def submit(client, address, **changes):
    """Post the page's form as a browser would, with some fields retyped."""
    form = client.get(address).context["adminform"].form
    data = {}
    for field in form:
        value = field.value()
        if hasattr(field.field.widget, "widgets"):
            parts = field.field.widget.decompress(value)
            data |= {f"{field.name}_{index}": part or "" for index, part in enumerate(parts)}
        elif value is not None and value is not False:
            data[field.name] = value.replace("\n", "\r\n") if isinstance(value, str) else value
    inline = {"periodictask_set-TOTAL_FORMS": 0, "periodictask_set-INITIAL_FORMS": 0}
    return client.post(address, {**inline, **data, **changes}, follow=True)


def act(client, action, *names, **data):
    selected = PeriodicTask.objects.filter(name__in=names).values_list("pk", flat=True)
    return client.post(TASKS, {"action": action, "_selected_action": list(selected), **data}, follow=True)


def staff(*permissions):
    user = User.objects.create(username="-".join(permissions) or "nobody", is_staff=True)
    user.user_permissions.set(Permission.objects.filter(codename__in=permissions))
    client = Client()
    client.force_login(user)
    return client


def said(page):
    """The messages at the top of a page."""
    return [str(message) for message in page.context["messages"]]
