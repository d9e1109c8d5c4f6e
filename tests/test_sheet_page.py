"""The page to label in, driven in headless Chromium from opening it to the labels in the store."""

import shutil
from pathlib import Path

import pytest
from conftest import tags, topical_texts, with_ids
from playwright.sync_api import expect, sync_playwright

import daskmiml as dm

CHROMIUM = shutil.which("chromium")
NASTY = '=</script><!--<img src=x onerror="document.title=1">|{{ 7 }}, & "'

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium isn't installed")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=flags)


@pytest.fixture
def page(browser):
    """It must run without a fault, and ask for nothing but files."""
    faults = []
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda request: request.url.startswith("file:") or faults.append(request.url))
        yield page
    assert faults == []


def visit(page, name):
    page.goto(Path(name).resolve().as_uri())


def save(page, button="Save"):
    with page.expect_download() as download:
        page.get_by_role("button", name=button, exact=True).click()
    name = download.value.suggested_filename
    download.value.save_as(name)
    return name


def test_from_the_page_to_the_store(page, here, run):
    texts, truth = topical_texts(48)
    given = [*truth[:40], *[None] * 8]
    wrong = truth.index(["sport"])
    given[wrong] = ["weather"]
    before = tags(dm.Bags.from_texts(texts, given, encoder="words").to_zarr("store"))
    sheet = dm.write_sheet("store", "todo.html", 7, suspects=2)
    ids = sheet.ids
    visit(page, "todo.html")
    expect(page.get_by_role("heading", level=2)).to_have_text(ids[0])
    assert page.locator("mark").first.text_content() in texts[int(ids[0])]
    proposal = page.locator("#proposal").text_content().removeprefix("Accept: ")

    page.keyboard.press("=")
    page.keyboard.type("13\n")  # money and weather
    page.keyboard.type("0")
    page.keyboard.type("2-")  # ticked, and then skipped
    page.keyboard.type("\n")  # only looked at
    page.keyboard.type("22\n")  # ticked and unticked
    page.keyboard.type("spo\n")
    page.keyboard.type("sports car\n\n")  # much like a label, but added on purpose
    page.reload()
    expect(page.get_by_role("checkbox", name="sports car")).to_be_checked()
    expect(page.locator("#count")).to_have_text(f"4 of {len(ids)} done")
    page.get_by_label("Go to a bag").select_option(index=ids.index(str(wrong)))
    expect(page.get_by_role("checkbox", name="weather")).to_be_checked()
    run("annotate", "store", save(page))

    accepted = proposal.replace(", ", "|").replace("no label", "")
    answers = {ids[0]: accepted, ids[1]: "money|weather", ids[2]: "", ids[6]: "sport|sports car"}
    assert tags(dm.read("store")) == before | answers
    assert dm.read("store")[list(answers)].labels.chosen.tolist() == [sheet.chosen[place] for place in (0, 1, 2, 6)]

    page.get_by_role("checkbox", name="weather").uncheck()
    page.get_by_role("checkbox", name="money").check()
    assert dm.annotate("store", save(page)).changed == [str(wrong)]
    assert tags(dm.read("store"))[str(wrong)] == "money"


def test_many_labels_and_any_text_on_a_phone(page, here):
    names = [NASTY, "__proto__", *(f"topic {number}" for number in range(1998))]
    with_ids([NASTY], label_names=names).to_zarr("store")
    dm.write_sheet("store", "todo.html")
    page.set_viewport_size({"width": 320, "height": 640})
    visit(page, "todo.html")
    expect(page.get_by_role("heading", level=2)).to_have_text(NASTY)
    expect(page.get_by_text("Type to find 1,950 more labels")).to_be_attached()
    page.keyboard.type("12topic 199\n")
    page.get_by_role("searchbox").fill("1997")
    page.get_by_role("checkbox", name="topic 1997").click()
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    for name in ("Save", "Skip", "Next"):
        expect(page.get_by_role("button", name=name, exact=True)).to_be_in_viewport(ratio=1)
    assert page.locator("img").count() == 0
    saved = save(page)
    assert "\n\"'=" in Path(saved).read_text("utf-8")
    assert dm.annotate("store", saved).new_labels == []
    assert dm.read("store").labels.names_of(0) == [NASTY, "__proto__", "topic 199", "topic 1997"]


def test_sheets_keep_their_own_progress_and_a_replaced_one_is_not_lost(page, here):
    bags = dm.Bags.from_texts(
        [NASTY, f"Rain is due by the weekend, say the forecasters. {NASTY}"], ids=["a", "b"], encoder="words"
    ).to_zarr("store")
    first = dm.write_sheet(bags, "todo.html").ids[0]
    dm.write_sheet(bags, "other.html")
    visit(page, "todo.html")
    expect(page.locator("#text")).to_contain_text(NASTY)
    page.keyboard.type("sea\n\n")
    visit(page, "other.html")
    expect(page.locator("#count")).to_have_text("0 of 2 done")
    expect(page.get_by_role("button", name="Save those")).to_have_count(0)

    dm.write_sheet(bags, "todo.html", 1, overwrite=True)
    visit(page, "todo.html")
    expect(page.locator("#count")).to_have_text("0 of 1 done")
    assert dm.annotate("store", save(page, "Save those")).added == [first]
    assert tags(dm.read("store"))[first] == "sea"


def test_it_warns_where_the_browser_keeps_nothing(page, here):
    with_ids("a").to_zarr("store")
    dm.write_sheet("store", "todo.html")
    page.add_init_script("Object.defineProperty(window, 'localStorage', {get() { throw new Error('denied') }})")
    visit(page, "todo.html")
    expect(page.get_by_role("alert")).to_contain_text("save before you leave")
    page.keyboard.type("0")
    assert dm.annotate("store", save(page)).added == ["a"]
