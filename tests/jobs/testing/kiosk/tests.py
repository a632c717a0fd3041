from django.core.exceptions import ImproperlyConfigured
from django.db import IntegrityError
from django.test import SimpleTestCase, TestCase

from teei.jobs.testing import capture


class OnSQLite(TestCase):
    def test_a_view_enqueues_unless_it_rolls_back(self):
        with capture() as calls:
            self.client.post("/join/ann")
            with self.assertRaises(IntegrityError):
                self.client.post("/join/ann")
        assert [(call.job, call.args) for call in calls] == [("kiosk.views.welcome", ["ann"])]

    def test_without_capture_it_cannot(self):
        with self.assertRaisesMessage(ImproperlyConfigured, "Jobs need PostgreSQL"):
            self.client.post("/join/ann")


class Anywhere(SimpleTestCase):
    async def test_an_async_view_enqueues(self):
        with capture() as calls:
            for _ in range(2):
                await self.async_client.post("/knock/ann")
        assert [call.options for call in calls] == [{"key": "ann"}]
