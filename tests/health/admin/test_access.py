import html
import re

from django.db import OperationalError
from django.test import Client
from django.urls import reverse

from teei.jobs.models import Action, Run
from teei.jobs.reports import snapshot
from tests.health.admin.helpers import key, open_incident, url, words
from tests.health.admin.jobs import SECRET


def test_every_page_needs_a_permission(every_page, staff):
    nobody = staff()
    for address in every_page:
        assert "login" in Client().get(address).url
        assert nobody.get(address).status_code == 403


def test_no_page_shows_arguments_or_writes_anything(every_page, admin_client):
    assert Run.objects.filter(arguments__contains=SECRET).count() > 5
    before = list(Run.objects.order_by("pk").values()), Action.objects.count()
    for address in every_page:
        page = admin_client.get(address)
        assert page.status_code == 200
        assert SECRET not in page.text
    assert (list(Run.objects.order_by("pk").values()), Action.objects.count()) == before


def test_no_link_leads_to_an_error_whatever_one_may_see(mixed, staff, admin_client, settings):
    settings.USE_THOUSAND_SEPARATOR = True
    open_incident(key("z-broken"), "z-broken", pk=12345)
    for client, at_least in ((admin_client, 15), (staff("view_run"), 5), (staff("view_incident"), 2)):
        seen, queue = set(), [reverse("admin:index")]
        while queue:
            page = client.get(address := queue.pop())
            assert page.status_code == 200, address
            if "/teei_" in address or not seen:
                for link in re.findall(r'<a [^>]*?href="(/admin/(?:teei_|django_celery)[^"]*)"', page.text):
                    kind = re.sub(r"[0-9a-f-]{36}|=.*", "", link)
                    queue += [html.unescape(link)] * (kind not in seen)
                    seen.add(kind)
        assert len(seen) >= at_least


def test_the_admins_index_lists_what_one_may_see(staff):
    def listed(client):
        return [model["name"] for app in client.get("/admin/").context["app_list"] for model in app["models"]]

    assert sorted(listed(staff("view_run"))) == ["Overview", "Runs"]
    assert listed(staff("view_incident")) == ["Incidents"]
    assert listed(staff()) == []


def test_a_jobs_database_that_is_down_is_said_to_be(worker, admin_client, monkeypatch):
    """Where sessions are in the same database, Django fails before any view of ours is called."""

    def down(**_):
        raise OperationalError("password=hunter2")

    monkeypatch.setattr(snapshot, "take", down)
    page = admin_client.get(url("overview"))
    assert page.status_code == 503
    assert "The database is unreachable" in words(page)
    assert "hunter2" not in page.text


def test_a_project_without_the_admin_never_imports_the_dashboard(cluster):
    script = (
        "import sys; from django.template import engines;"
        "print('teei_health' in engines['django'].engine.libraries, 'teei.health.admin' in sys.modules)"
    )
    templates = [{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}]
    done = cluster.run("shell", "--no-imports", "-c", script, TEMPLATES=templates)
    assert done.stdout.split() == ["True", "False"], done.stderr
