"""The pages in real Chromium, used as a person would."""

import re
import shutil
import time

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.console import PASSWORD
from tests.support.needs import missing
from tests.support.node import made_from, make_series

pytestmark = pytest.mark.xdist_group("console")

PATIENCE_MS = 120_000
expect.set_options(timeout=PATIENCE_MS)

# The mean and the spread of the grey levels in the middle of a pane.
GREYS = """canvas => {
  const [x, y] = [canvas.width / 2, canvas.height / 2];
  const { data } = canvas.getContext("2d").getImageData(x - 100, y - 100, 200, 200);
  const greys = [...data.filter((_, index) => index % 4 === 0)];
  const mean = greys.reduce((a, b) => a + b) / greys.length;
  return [mean, Math.sqrt(greys.reduce((sum, grey) => sum + (grey - mean) ** 2, 0) / greys.length)];
}"""


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or missing("needs the program chromium (Debian: chromium)")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture
def page(browser, site):
    """Logged in. No script may fail, break the content security policy, or ask another site for anything."""
    page = browser.new_page(base_url=site.console.url, viewport={"width": 1100, "height": 700})
    page.set_default_timeout(PATIENCE_MS)
    faults, addresses = [], []
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    page.on("request", lambda request: addresses.append(request.url))
    page.goto("/exams")
    page.get_by_label("Name").fill("alice")
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Log in").click()
    yield page
    page.close()
    assert not faults
    assert all(
        re.fullmatch(re.escape(site.console.url) + r"[a-z0-9/?&=.]*", one.replace("%2F", "/"))
        for one in addresses
    )


def open_exam(page, accession):
    page.get_by_role("searchbox").fill(accession)
    page.keyboard.press("Enter")
    page.wait_for_url("**/exams?search=*")
    page.locator("tbody a").click()


def greys(page, pane):
    page.evaluate("new Promise(requestAnimationFrame)")
    return page.locator(f"#{pane} canvas").evaluate(GREYS)


def test_the_viewer_scrolls_windows_and_follows_the_beta_slider(page, chest):
    open_exam(page, "ACC-CHEST")
    page.get_by_role("link", name="Open in viewer").click()
    expect(page.locator("#made")).to_have_text("the stored result")
    expect(page.locator("#converted")).to_contain_text("SYNTHETIC")
    expect(page.locator("#converted .who")).to_contain_text("ID-CHEST")
    expect(page.locator(".grade")).to_contain_text("measured")

    def scrolled_to(number):
        for pane in ("source", "converted"):
            expect(page.locator(f"#{pane} .where")).to_contain_text(f"Image {number} ")
            hu = 100 * number - 224.5
            assert greys(page, pane)[0] == pytest.approx(255 * (hu + 750) / 2500, abs=2)

    page.get_by_role("button", name="Bone", exact=True).click()
    scrolled_to(3)
    page.locator("#source canvas").hover()
    page.mouse.wheel(0, 100)
    scrolled_to(4)
    page.keyboard.press("Home")
    scrolled_to(1)
    page.locator("#slice").fill("2")
    scrolled_to(2)

    expect(page.get_by_label("Destination")).to_have_value("pacs")  # the rule's, though not the first
    page.keyboard.press("d")
    expect(page.locator("#difference .where")).to_contain_text("Image 2 ")
    spreads = [greys(page, "difference")[1]]
    for beta, made in ("0.6", "converted just now"), ("1", "the source's own kernel, unchanged"):
        page.locator("#beta").fill(beta)
        expect(page.locator("#made")).to_have_text(made)
        spreads.append(greys(page, "difference")[1])
    assert spreads[0] > spreads[1] > spreads[2] == 0
    expect(page.locator("#send")).to_be_disabled()


def test_the_slider_answers_before_the_server_and_only_an_exact_image_can_be_sent(page, node, pacs):
    images = make_series(1, BodyPartExamined="NECK", AccessionNumber="ACC-NECK", PatientID="ID-NECK")
    node.run(images)
    open_exam(page, "ACC-NECK")
    page.get_by_role("link", name="Open in viewer").click()
    expect(page.locator("#made")).to_have_text("the stored result")
    held = []
    page.route("**/converted?beta=0.65*", lambda route: held.append(route))
    with page.expect_request("**/converted?beta=0.65*"):
        page.locator("#beta").fill("0.65")
    expect(page.locator("#made")).to_have_text("preview")
    expect(page.locator("#send")).to_be_disabled()
    held[0].continue_()
    page.locator("#send").click()
    expect(page.get_by_role("dialog")).to_contain_text("(ID ID-NECK) to beta 0.65, and send them to away")
    page.get_by_role("button", name="Back").click()
    page.get_by_label("Destination").select_option("pacs")
    page.locator("#send").click()
    page.get_by_role("dialog").get_by_role("button", name="Send").click()
    expect(page.get_by_role("status").filter(has_text="Beta 0.65 goes to pacs")).to_be_visible()
    node.settle()
    assert len(node.audit("requested", of=images)) == 1
    assert "beta 0.65" in made_from(pacs.stored, images)[0].SeriesDescription


def test_text_from_dicom_stays_text(page, node):
    markup = "'\"></script><img id=injected src=x>{{7*7}}"
    texts = dict.fromkeys(("PatientName", "SeriesDescription", "StudyDescription"), markup)
    identifiers = {"AccessionNumber": "<b id=injected>", "PatientID": "12\u202e34"}
    node.run(make_series(1, SpecificCharacterSet="ISO_IR 192", **texts, **identifiers))

    def is_text():
        expect(page.locator("main")).to_contain_text("12\\u202e34")
        expect(page.locator("main")).to_contain_text(markup)
        assert page.locator("#injected").count() == 0
        assert "injected" not in page.title()

    page.goto("/exams")
    is_text()
    open_exam(page, "<b id=injected>")
    is_text()
    page.get_by_role("link", name="Open in viewer").click()
    is_text()
    page.goto("/rules")
    page.get_by_role("button", name="Try on recent series").click()
    is_text()


def test_the_buttons_act_and_an_expired_session_clears_the_screen(page, site, chest):
    page.get_by_role("link", name="API").click()
    expect(page.locator("main")).to_contain_text("/api/series/{series_id}/send")
    page.get_by_role("navigation").get_by_role("link", name="Overview").click()
    page.get_by_role("row", name="pacs PACS").get_by_role("button", name="C-ECHO").click()
    expect(page.locator("#toast")).to_contain_text("answers")
    page.get_by_role("link", name="Rules").click()
    page.get_by_label("Edited rules").fill("rules: mine")
    rule = page.get_by_role("row", name="neck-trial")
    rule.get_by_role("button", name="Pause").click()
    expect(rule).to_contain_text("Paused by alice")
    rule.get_by_role("button", name="Resume").click()
    expect(rule).to_contain_text("Trial")
    expect(page.get_by_label("Edited rules")).to_have_value("rules: mine")

    page.get_by_role("link", name="Exams").click()
    expect(page.locator("main")).to_contain_text("ID-CHEST")
    page.wait_for_load_state()
    site.sessions.clock = lambda: time.time() + 3600
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect(page.get_by_role("button", name="Log in")).to_be_visible()
