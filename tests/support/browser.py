"""Fixtures for the tests of admin pages in a real browser."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "These tests need chromium on PATH. scripts/test installs it."
    with pytest.MonkeyPatch.context() as patch, sync_playwright() as playwright:
        patch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")  # Playwright keeps an event loop running in this thread.
        expect.set_options(timeout=30_000)  # As long as its other waits: CI may be busy.
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser, live_server, admin_client, broker):
    """A logged-in page that must raise no error and ask no other host for anything."""

    @contextmanager
    def visit(address, **options):
        with browser.new_context(base_url=live_server.url, **options) as context:
            cookies = admin_client.cookies.items()
            context.add_cookies([{"name": name, "value": c.value, "url": live_server.url} for name, c in cookies])
            page, errors, requests = context.new_page(), [], []
            page.on("pageerror", lambda error: errors.append(error))
            page.on("request", lambda request: requests.append(request.url))
            page.goto(address)
            yield page
        assert not errors
        assert all(request.startswith(live_server.url) for request in requests)

    return visit
