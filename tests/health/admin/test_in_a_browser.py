import re

from django.contrib.sessions.models import Session
from playwright.sync_api import expect

from teei.jobs import operations
from teei.jobs.models import Action, Run, RunSummary
from tests.health.admin import jobs
from tests.health.admin.helpers import key, latest, url
from tests.health.admin.jobs import MARKUP

# The contrast of each piece of our text against whatever is painted behind it, as WCAG defines it.
FAINT_TEXT = """() => {
    const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
    const luminance = (colours) => {
        for (const colour of ["white", ...colours]) { canvas.fillStyle = colour; canvas.fillRect(0, 0, 1, 1); }
        const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((c) => ((c / 255 + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const behind = (node) => (node ? [...behind(node.parentElement), getComputedStyle(node).backgroundColor] : []);
    return [...document.querySelectorAll("#content :not(svg, svg *, option)")].filter((node) => {
        if (![...node.childNodes].some((child) => child.nodeValue?.trim())) return false;
        const ratio = luminance([getComputedStyle(node).color]) / luminance(behind(node));
        return Math.max(ratio, 1 / ratio) < 4.5;
    }).map((node) => node.textContent);
}"""


def refresh(page):
    """As when its tab comes back to the front."""
    with page.expect_response(lambda response: "x-refresh" in response.request.headers):
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def names(page):
    return page.locator("#job-list .teei-name")


def tab_to(page, target):
    for _ in range(40):
        page.keyboard.press("Tab")
        if target.evaluate("node => node === document.activeElement"):
            assert target.evaluate("node => getComputedStyle(node).outlineStyle") != "none"
            return
    raise AssertionError(f"Tab never reaches {target}")


def test_every_page_keeps_markup_as_text_fits_a_phone_and_is_legible_in_both_themes(every_page, visit):
    faults = []
    with visit(every_page[0]) as page:
        for address in every_page:
            page.goto(address)
            assert page.locator("#container img, #container b:text('bold')").count() == 0, address
            assert page.locator("#content :is([style], script, style), script:not([src])").count() == 0, address
            assert page.locator("#content svg:not([aria-label], [aria-hidden], [aria-hidden] *, svg *)").count() == 0
            for width, scheme in ((1100, "light"), (360, "dark")):
                page.set_viewport_size({"width": width, "height": 800})
                page.emulate_media(color_scheme=scheme)
                page.evaluate("document.getAnimations().forEach((each) => each.finish())")
                if (needed := page.evaluate("document.documentElement.scrollWidth")) > width:
                    faults.append(f"{address} needs {needed} of {width} pixels")
                faults += [f"{address} in {scheme}: {text[:40]!r} is faint" for text in page.evaluate(FAINT_TEXT)]
        assert not faults, "\n".join(faults)

        page.goto(url("overview", show="healthy"))
        page.get_by_role("radio", name="Failing").check()
        expect(names(page)).to_have_text([MARKUP, "tests.health.admin.jobs.share"])
        assert page.locator("#container img").count() == 0


def test_search_and_filter_change_the_list_and_the_address_without_a_reload(mixed, visit):
    with visit(url("overview")) as page:
        page.evaluate("window.sameDocument = true")
        page.keyboard.type("/broken")
        expect(names(page)).to_have_text(["z-broken"])
        expect(page.get_by_role("status")).to_have_text("1 listed")
        page.get_by_role("searchbox").fill("")
        expect(page.get_by_role("radio", name="Need attention 2")).to_be_visible()
        page.keyboard.press("Tab")
        page.keyboard.press("ArrowRight")
        expect(names(page)).to_have_text(["z-broken", "m-partial"])
        assert page.url.endswith("/?show=attention")
        assert page.evaluate("window.sameDocument")


def test_the_page_refreshes_by_itself_and_keeps_typed_text_and_the_caret(mixed, visit):
    with visit(url("overview")) as page:
        box = page.get_by_role("searchbox")
        box.press_sequentially("a-fe")
        expect(page.get_by_text("No job matches")).to_be_visible()
        box.press("ArrowLeft")
        RunSummary.objects.filter(pk=key("a-fine")).update(last_outcome="degraded", last_reason="brand new trouble")
        expect(page.locator("#summary")).to_contain_text("brand new trouble")
        page.keyboard.type("in")
        expect(box).to_have_value("a-fine")
        expect(names(page)).to_have_text(["a-fine"])


def test_focus_follows_a_job_that_moves_up_the_list(mixed, visit):
    with visit(url("overview")) as page:
        names(page).get_by_text("a-fine").focus()
        RunSummary.objects.filter(pk=key("a-fine")).update(last_outcome="degraded", last_reason="trouble")
        refresh(page)
        expect(names(page).nth(1)).to_have_text("a-fine")
        expect(names(page).nth(1)).to_be_focused()


def test_ticks_stay_with_their_runs_as_new_runs_arrive(mixed, visit):
    with visit(url("run_changelist", q="broken")) as page:
        page.get_by_label("Select every run").check()
        jobs.broken.enqueue()
        refresh(page)
        expect(page.locator(".teei-runs tbody tr")).to_have_count(4)
        page.get_by_role("button", name="Settle", exact=True).click()
        page.get_by_role("button", name="Settle 3 runs").click()
        expect(page.get_by_text("Settled 3 runs.")).to_be_visible()
        assert not Run.objects.filter(unsettled=True).exists()


def test_an_open_traceback_stays_open(mixed, visit):
    run = latest("z-broken")
    with visit(url("run_change", run.pk)) as page:
        page.locator("summary", has_text="Attempt 1").click()
        operations.settle(run.pk, who="ada")
        refresh(page)
        expect(page.locator("#log")).to_contain_text("ada")
        expect(page.locator("details[open]")).to_have_count(2)


def test_a_refresh_that_fails_says_why_and_keeps_the_page(mixed, visit):
    with visit(url("overview")) as page:
        alert = page.get_by_role("alert")
        page.context.set_offline(True)
        expect(page.get_by_label("Refresh")).to_be_checked()
        page.get_by_role("searchbox").press("Enter")
        expect(alert).to_have_text(re.compile(r"Not refreshed since \d\d:\d\d:\d\d UTC. The server is not answering."))
        expect(page).to_have_title(re.compile("^Not refreshed"))
        page.context.set_offline(False)
        refresh(page)
        expect(page.locator("#teei-stale")).to_be_empty()
        expect(page).to_have_title(re.compile("^Critical"))

        page.route("**/overview/", lambda route: route.fulfill(status=500, body="<h1>Server Error</h1>"))
        refresh(page)
        expect(alert).to_contain_text("The server answered 500")
        page.unroute("**/overview/")
        Session.objects.all().delete()
        refresh(page)
        expect(alert).to_contain_text("You are logged out")
        expect(names(page).first).to_have_text("z-broken")


def test_from_the_index_to_a_retry_by_keyboard_alone(mixed, visit):
    with visit("/admin/") as page:
        for name in ("Overview", "z-broken", "Open the latest failed run", "Retry"):
            tab_to(page, page.get_by_role("link", name=name, exact=True).first)
            with page.expect_navigation():
                page.keyboard.press("Enter")
        tab_to(page, page.get_by_label("Why"))
        page.keyboard.type("fixed it\n")
        expect(page.locator("#summary")).to_contain_text("Attempt 3 was due")
        assert Action.objects.values_list("verb", "why", "run").get() == ("retry", "fixed it", latest("z-broken").pk)


def test_search_works_without_scripts(mixed, visit):
    with visit(url("overview"), java_script_enabled=False) as page:
        page.get_by_role("searchbox").fill("m-partial")
        page.get_by_role("button", name="Search").click()
        expect(names(page)).to_have_text(["m-partial"])
