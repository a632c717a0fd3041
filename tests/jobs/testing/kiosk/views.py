from django.contrib.auth.models import User
from django.db import transaction
from django.http import HttpResponse
from django.urls import path

from teei.jobs import job


@job
def welcome(run, name):
    pass


@transaction.atomic
def join(request, name):
    welcome.enqueue(name)
    User.objects.create(username=name)
    return HttpResponse()


async def knock(request, name):
    await welcome.using(key=name).aenqueue(name)
    return HttpResponse()


urlpatterns = [path("join/<name>", join), path("knock/<name>", knock)]
