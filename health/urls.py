"""Include these with `path("health/", include("teei.health.urls"))`."""

from django.urls import path

from teei.health import views

app_name = "health"
urlpatterns = [
    path("jobs/", views.jobs, name="jobs"),
    path("metrics/", views.metrics, name="metrics"),
]
