import re

from celery.schedules import crontab
from django.contrib.auth.models import Permission, User
from django.test import Client
from django_celery_beat.models import PeriodicTask

from tests.support.engine import SimulatedBeat

TASKS = "/admin/django_celery_beat/periodictask/"
CRONTABS = "/admin/django_celery_beat/crontabschedule/"
INTERVALS = "/admin/django_celery_beat/intervalschedule/"
CLOCKS = "/admin/django_celery_beat/clockedschedule/"
SOLARS = "/admin/django_celery_beat/solarschedule/"


def entry(schedule=None, task="note", **more):
    return {"task": f"tests.club.tasks.{task}", "schedule": schedule or crontab(0, 7), **more}


def pin(now=None, **entries):
    return SimulatedBeat(entries).tick(now)


def url(name, page="change"):
    return f"{TASKS}{PeriodicTask.objects.get(name=name).pk}/{page}/"


def as_posted(page):
    """What a browser would post from this page, if nothing were retyped."""
    form = page.context["adminform"].form
    data = {"periodictask_set-TOTAL_FORMS": 0, "periodictask_set-INITIAL_FORMS": 0}
    for field in form:
        value = field.value()
        if hasattr(field.field.widget, "widgets"):
            parts = value if isinstance(value, list) else field.field.widget.decompress(value)
            data |= {f"{field.name}_{index}": part or "" for index, part in enumerate(parts)}
        elif value is not None and value is not False:
            data[field.name] = value.replace("\n", "\r\n") if isinstance(value, str) else value
    return data | dict(re.findall(r'name="(_shown)" value="([^"]*)"', page.text))


def save(client, page, **changes):
    """Post a form that was opened earlier, with some fields retyped."""
    return client.post(page.wsgi_request.path, {**as_posted(page), **changes}, follow=True)


def submit(client, address, **changes):
    return save(client, client.get(address), **changes)


def save_anyway(client, page):
    (agreement,) = re.findall(r'name="_agreed" value="([^"]*)"', page.text)
    return save(client, page, _agreed=agreement)


def act(client, action, *names, **data):
    selected = PeriodicTask.objects.filter(name__in=names).values_list("pk", flat=True)
    return client.post(TASKS, {"action": action, "_selected_action": list(selected), **data}, follow=True)


def staff(*permissions):
    user = User.objects.create(username="-".join(permissions)[:150] or "nobody", is_staff=True)
    user.user_permissions.set(Permission.objects.filter(codename__in=permissions))
    client = Client()
    client.force_login(user)
    return client


def said(page):
    """The messages at the top of a page."""
    return [str(message) for message in page.context["messages"]]
