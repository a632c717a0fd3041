"""Our pages on a project's own AdminSite, registered as docs/dashboard.md says."""

import html
import re
from types import ModuleType
from urllib.parse import urljoin

import pytest
from django.contrib import admin
from django.urls import path

import teei.health.admin
from teei.jobs.models import Run
from tests.health.admin.helpers import key, latest, open_incident
from tests.support.manual import snippet

OWN_SITE = snippet("dashboard.md", "AdminSite(")
TASKS = "/office/django_celery_beat/periodictask/"


@pytest.fixture(params=["alone", "beside the default site"])
def office(request, settings):
    exec(OWN_SITE, project := {})
    teei.health.admin.register(project["site"])
    urls = ModuleType("urls")
    urls.urlpatterns = [path("office/", project["site"].urls)]
    if request.param != "alone":
        urls.urlpatterns.append(path("admin/", admin.site.urls))
    settings.ROOT_URLCONF = urls


def crawl(client, start):
    """One page of each kind under `start`, and the addresses that lead elsewhere."""
    pages, elsewhere, queue = {}, set(), [start]
    while queue:
        address = queue.pop()
        if not address.startswith(start):
            elsewhere.add(address)
        elif (
            kind := re.sub(r"[0-9a-f-]{36}|%3A.*|\d+|\?(?!key=).*", "", address)
        ) not in pages and "logout" not in address:
            pages[kind] = page = client.get(address)
            assert page.status_code in (200, 302), address
            links = re.findall(r'<(?:a|form|button) [^>]*?(?:href|action)="([^"#]+)"', page.text)
            queue += [urljoin(address, html.unescape(link)) for link in (*links, page.get("Location", start))]
    return pages, elsewhere


def test_every_link_stays_within_the_site(mixed, office, admin_client):
    open_incident(key("z-broken"), "z-broken")
    pages, elsewhere = crawl(admin_client, "/office/")
    assert elsewhere == {"/"}  # Django's "View site".
    assert pages.keys() >= {
        *(f"/office/teei_health/overview/job/?key={kind}" for kind in ("cursor", "job")),
        *(
            f"/office/teei_health/{page}/"
            for page in ("overview", "overview/workers", "overview/run", "incident/silence")
        ),
        *(f"/office/teei_jobs/{page}/" for page in ("run", "run/", "run/retry")),
        *(f"{TASKS}{page}/" for page in ("load", "groups", "add", "/change", "/pause", "/backfill", "/history")),
    }


def test_every_action_leads_back_into_the_site(mixed, office, admin_client):
    failed = latest("z-broken")
    task = failed.cursor.periodic_task_id
    started = admin_client.post(f"/office/teei_health/overview/run/?id={latest('a-fine').cursor.periodic_task_id}")
    assert started.url == f"/office/teei_jobs/run/{Run.objects.get(origin='manual').pk}/"
    assert admin_client.post(f"/office/teei_jobs/run/settle/?id={failed.pk}").url == "/office/teei_health/overview/"
    paused = admin_client.post(f"{TASKS}{task}/pause/", {"_apply": "1", "why": "Mending it"})
    assert paused.url == f"{TASKS}{task}/change/"
    admin_client.logout()
    assert admin_client.get("/office/teei_health/overview/").url.startswith("/office/login/")


PAGES = """
from django.contrib import admin
from django.test import RequestFactory
from django.urls import path, resolve, set_urlconf
from django.contrib.auth.models import User
import sys
assert "teei.jobs.admin" not in sys.modules
{register}
sys.modules["urls"] = urls = type(sys)("urls")
urls.urlpatterns = [path("office/", site.urls)]
set_urlconf("urls")
for address in ("/office/django_celery_beat/periodictask/load/", "/office/teei_health/overview/"):
    request = RequestFactory().get(address)
    request.user, request.resolver_match = User(is_staff=True, is_superuser=True), resolve(address)
    if request.resolver_match.url_name:
        page = request.resolver_match.func(request)
        print(getattr(page, "render", lambda: page)().status_code)
"""


@pytest.mark.parametrize(("app", "statuses"), [("teei.health", ["200", "200"]), ("teei.jobs", ["200"])])
def test_without_autodiscovery(cluster, settings, app, statuses):
    django = [f"django.contrib.{name}" for name in ("admin.apps.SimpleAdminConfig", "auth", "contenttypes")]
    apps = [*django, "django_celery_beat", *dict.fromkeys(["teei.jobs", app]), "tests.club"]
    script = PAGES.format(register=OWN_SITE.replace("teei.health", app))
    templates = [{**settings.TEMPLATES[0], "DIRS": []}]
    done = cluster.run(
        "shell", "--no-imports", "-c", script, INSTALLED_APPS=apps, TEMPLATES=templates, STATIC_URL="/s/"
    )
    assert done.stdout.split() == statuses, done.stderr
