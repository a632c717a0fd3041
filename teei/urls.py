from django.contrib import admin
from django.urls import include, path, re_path

from teei.common.views import join
from teei.operations.views import home

admin.site.site_header = admin.site.site_title = "teei"

urlpatterns = [
    path("", home, name="home"),
    path("admin/", admin.site.urls),
    path("health/", include("teei.health.urls")),
    path("join/<token>/", join, name="join"),
    re_path(r"^join(?:/(?P<token>.*))?$", join),  # A link that was cut short, or picked something up.
]
