from celery.schedules import crontab
from django_celery_beat.models import PeriodicTask
from playwright.sync_api import expect

from teei.jobs.models import Pause, Run

from .helpers import TASKS, entry, pin, submit, url


def test_the_preview_follows_the_typing_and_enter_saves(visit):
    pin(digest=entry())
    with visit(url("digest")) as page:
        line, preview = page.get_by_label("Cron line"), page.locator(".teei-preview")
        line.fill("0 0 30 2 *")
        expect(preview).to_contain_text("can never fire")
        line.fill("<img/src=x> * * * *")
        expect(preview).to_contain_text("<img/src=x>")
        line.fill("0 0 13 * 5 asia/tokyo")
        expect(preview).to_contain_text("only if that day is a Friday (Asia/Tokyo)")
        expect(preview.get_by_role("listitem")).to_have_count(5)
        assert PeriodicTask.objects.get().crontab.day_of_month == "*"
        line.press("Enter")
        expect(page.locator("#result_list")).to_contain_text("schedule by admin")
    assert PeriodicTask.objects.get().crontab.day_of_month == "13"


def test_without_javascript_a_button_previews(visit):
    with visit(f"{TASKS}add/", java_script_enabled=False) as page:
        page.get_by_label("Cron line").fill("@weekly")
        page.get_by_role("button", name="Preview").click()
        expect(page.locator(".teei-preview")).to_contain_text("At 00:00 on Sunday")
        expect(page.locator(".errornote")).to_have_count(0)
    assert not PeriodicTask.objects.exists()


def test_pausing_a_selection_and_backfilling(visit):
    pin(digest=entry(), other=entry(task="plain"))
    with visit(TASKS) as page:
        page.locator("#action-toggle").check()
        page.locator("select[name=action]").select_option("pause_tasks")
        page.locator("button[name=index]").click()
        page.get_by_label("Until").fill("2099-01-01T09:30")
        page.get_by_label("Reason").fill("Provider is down")
        page.keyboard.press("Enter")
        expect(page.locator(".teei-paused")).to_have_count(2)

        page.goto(url("digest", "backfill"))
        page.get_by_label("From:").fill("2026-03-01T00:00")
        page.get_by_label("To:").fill("2026-03-02T07:00")
        page.get_by_label("Reason").fill("Outage")
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Queue 2 runs").click()
        expect(page.locator(".messagelist")).to_contain_text("Queued 2 run(s)")
    assert {(pause.until.year, pause.why) for pause in Pause.objects.all()} == {(2099, "Provider is down")}
    assert Run.objects.filter(origin="backfill").count() == 2


def test_no_page_is_wider_than_a_phone(visit, admin_client):
    name = "a_very_long_name_with_nowhere_to_break_" * 2
    pin(**{name: entry(), "other": entry(crontab("*/5"), "plain")})
    submit(admin_client, url(name), cron="0 7 1-7 * mon America/Argentina/Buenos_Aires", why="Moved")
    with visit(TASKS, viewport={"width": 360, "height": 700}) as page:
        for address in (TASKS, url(name), url(name, "pause"), f"{TASKS}groups/", f"{TASKS}load/?hour=10"):
            page.goto(address)
            assert page.evaluate("document.documentElement.scrollWidth") <= 360, address


def test_no_column_of_the_list_or_the_heat_map_is_out_of_sight(visit, admin_client):
    name = "a_very_long_name_with_nowhere_to_break_" * 2
    pin(**{name: entry(), "often": entry(0.25, "plain")})
    submit(admin_client, url(name), cron="0 7 1-7 * mon America/Argentina/Buenos_Aires", why="Moved")
    with visit(TASKS) as page:
        for address, frame in ((TASKS, "#changelist .results"), (f"{TASKS}load/", ".teei-scroll")):
            page.goto(address)
            for width in (1280, 1024, 800, 360):
                page.set_viewport_size({"width": width, "height": 700})
                assert page.locator(frame).evaluate("node => node.scrollWidth - node.clientWidth") == 0, (frame, width)
            # The control: without the layout for a narrow frame, it would be cut off.
            page.add_style_tag(content=f"{frame} {{ container-type: normal !important; }}")
            assert page.locator(frame).evaluate("node => node.scrollWidth > node.clientWidth"), frame
