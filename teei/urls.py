from importlib.util import find_spec

from django.contrib import admin
from django.urls import include, path

from teei.common.views import join
from teei.operations.views import home

admin.site.site_header = admin.site.site_title = "teei"

urlpatterns = [
    path("", home, name="home"),
    path("admin/", admin.site.urls),
    path("join/<token>/", join, name="join"),
]
if find_spec("health.urls"):
    urlpatterns.append(path("health/", include("health.urls")))
