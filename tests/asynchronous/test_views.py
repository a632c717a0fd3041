"""`aenqueue` behind Django's own ASGI handler, which gives each request a thread and a connection."""

import asyncio

import httpx
import pytest
from django.core.asgi import get_asgi_application
from django.db import connections
from django.http import JsonResponse
from django.urls import path

from teei.jobs.models import Run
from tests.asynchronous.tasks import double


async def order(request, number):
    handle = await double.using(key=number).aenqueue(number)
    return JsonResponse({"created": handle.created})


async def breaks(request):
    await double.aenqueue(50)
    raise ValueError


urlpatterns = [path("order/<int:number>", order), path("breaks", breaks)]


@pytest.mark.urls(__name__)
def test_an_async_view_enqueues_and_that_commits_alone(worker, settings, monkeypatch):
    settings.MIDDLEWARE = []
    monkeypatch.setitem(connections.settings["default"], "CONN_MAX_AGE", 0)  # As Django asks under ASGI.

    async def visit():
        transport = httpx.ASGITransport(get_asgi_application())
        async with httpx.AsyncClient(transport=transport, base_url="http://testserver") as client:
            return await asyncio.gather(*map(client.get, ["/breaks", "/order/1", "/order/1", "/order/2"]))

    broken, *replies = asyncio.run(visit())
    assert (broken.status_code, sorted(reply.json()["created"] for reply in replies)) == (500, [False, True, True])
    assert worker.redis.llen("celery") == 3
    worker.run_due()
    assert sorted(run.result for run in Run.objects.all()) == [2, 4, 100]
