"""The chat page in headless Chromium."""

import pytest
from playwright.sync_api import expect, sync_playwright
from reciter import MARKUP
from support import program, wait_for

import overnight

PATIENCE_MS = 120_000
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
WHO = "Zoë, 中 the cook."


@pytest.fixture(scope="module")
def browser_tab():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=FLAGS)
        tab = browser.new_page(viewport={"width": 360, "height": 640})
        tab.set_default_timeout(PATIENCE_MS)
        expect.set_options(timeout=PATIENCE_MS)
        tab.faults, tab.urls = [], []
        tab.on("pageerror", lambda error: tab.faults.append(error))
        tab.on("request", lambda request: tab.urls.append(request.url))
        yield tab
        browser.close()


@pytest.fixture
def tab(browser_tab, server):
    """The page at a temperature of 0. It must raise no error, and ask nothing of another host."""
    tab = browser_tab
    tab.goto(server.url)
    tab.click("#show-settings")
    tab.get_by_label("Temperature").fill("0")
    yield tab
    tab.goto(server.url)
    tab.evaluate("localStorage.clear()")
    assert tab.faults == [] and all(url.startswith("http://127.0.0.1:") for url in tab.urls)


def say(tab, message):
    tab.fill("#message", message)
    tab.press("#message", "Enter")


def expect_messages(tab, *texts):
    expect(tab.locator("article p")).to_have_text(list(texts))
    expect(tab.locator("#send")).to_be_visible()


def test_a_conversation_is_kept_over_a_reload_and_regenerated_under_new_settings(tab):
    say(tab, "Who?")
    expect_messages(tab, "Who?", WHO)
    tab.reload()
    say(tab, "Where?")
    expect_messages(tab, "Who?", WHO, "Where?", "In the tower.")
    tab.click("#clear")
    say(tab, "Who?")
    expect_messages(tab, "Who?", WHO)
    tab.click("#show-settings")
    tab.get_by_label("System prompt").fill("Be brief.")
    tab.click("#regenerate")
    expect_messages(tab, "Who?", "A fox.")
    say(tab, "?" * 500)
    expect(tab.locator("#error")).to_contain_text("too long")
    expect(tab.locator("#message")).to_have_value("?" * 500)
    expect_messages(tab, "Who?", "A fox.")


def test_an_answer_is_streamed_and_can_be_stopped(tab, server, gate):
    gate.let(1)
    say(tab, "Who?")
    expect(tab.locator(".assistant p")).not_to_be_empty()
    tab.click("#stop")
    expect(tab.locator(".assistant small")).to_have_text("reciter · stopped")
    wait_for(lambda: server._scheduler.admitted == 0)
    assert WHO.startswith(start := tab.inner_text(".assistant p")) and start != WHO
    gate.let()
    tab.click("#regenerate")
    expect_messages(tab, "Who?", WHO)


def test_markup_stays_text_and_a_phone_needs_no_sideways_scrolling(tab):
    say(tab, "Page?")
    expect_messages(tab, "Page?", MARKUP)
    say(tab, f"```html\n{MARKUP}\n```\n{'w' * 50}")
    expect(tab.locator(".assistant")).to_have_count(2)
    for _ in range(2):
        expect(tab.locator(".user").last.locator("pre, p")).to_have_text([MARKUP, "w" * 50])
        assert tab.locator("main img").count() == 0 and tab.evaluate("window.ran") is None
        assert tab.eval_on_selector_all("html, main", "all => all.map(each => each.scrollWidth)") == [
            360,
            360,
        ]
        tab.reload()
    for scheme, colour in [("dark", "rgb(18, 21, 27)"), ("light", "rgb(251, 250, 248)")]:
        tab.emulate_media(color_scheme=scheme)
        expect(tab.locator("body")).to_have_css("background-color", colour)


def test_a_base_model_gets_a_completion_box(tab, trained_run):
    expected = "A fox" + overnight.load(trained_run).generate("A fox", max_tokens=9, temperature=0)
    tab.get_by_label("Max tokens").fill("9")
    tab.select_option("#model", "run")
    tab.fill("#text", "A fox")
    expect(tab.locator("#message")).to_be_hidden()
    for button in ("Continue", "Regenerate"):
        tab.get_by_role("button", name=button).click()
        expect(tab.locator("#regenerate")).to_be_visible()
        expect(tab.locator("#text")).to_have_value(expected)
        tab.reload()
    tab.fill("#text", long := "A fox found the map. " * 9 + "A fox")  # It exceeds the context.
    tab.get_by_role("button", name="Continue").click()
    continued = overnight.load(trained_run).generate(long, max_tokens=9, temperature=0)
    expect(tab.locator("#text")).to_have_value(long + continued)


def test_the_page_asks_for_a_key_and_says_when_the_server_is_gone(browser_tab, trained_run):
    tab = browser_tab
    with overnight.serve(trained_run, port=0, api_key="sesame", wait=False) as server:
        tab.goto(server.url)
        for key in ("wrong", "sesame"):
            tab.fill("#key", key)
            tab.press("#key", "Enter")
            expect(tab.locator("#error" if key == "wrong" else "#text")).to_be_visible()
        tab.reload()
        tab.fill("#text", "A fox")
    tab.click("#send")
    expect(tab.locator("#error")).to_contain_text("cannot be reached")
