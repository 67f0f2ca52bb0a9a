"""The chat page in headless Chromium."""

import pytest
from playwright.sync_api import expect, sync_playwright
from reciter import MARKUP
from support import program, wait_for

import overnight
from overnight.models.loading import load_model

pytestmark = pytest.mark.slow

PATIENCE_MS = 120_000
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
WHO = "Zoë, 中 the cook."


@pytest.fixture(scope="module")
def browser_tab():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=FLAGS)
        tab = browser.new_context(viewport={"width": 360, "height": 640}).new_page()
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
            expect(tab.locator("#wrong-key" if key == "wrong" else "#text")).to_be_visible()
        tab.reload()
        tab.fill("#text", "A fox")
    tab.click("#send")
    expect(tab.locator("#error")).to_contain_text("cannot be reached")


@pytest.mark.parametrize("key", ["ыусрет", "“sesame”"])
def test_a_key_that_no_header_can_hold_is_a_wrong_key(browser_tab, trained_run, key):
    tab = browser_tab
    with overnight.serve(trained_run, port=0, api_key="sesame", wait=False) as server:
        tab.goto(server.url)
        tab.fill("#key", key)
        tab.click("#login button")
        expect(tab.get_by_text("Wrong key")).to_be_in_viewport()
        expect(tab.locator("#key")).to_be_focused()
        tab.reload()
        expect(tab.locator("#key")).to_be_focused()
        expect(tab.locator("#error")).to_be_hidden()


def test_two_tabs_lose_nothing_of_each_other(tab, server, gate):
    other = tab.context.new_page()
    other.goto(server.url)
    other.click("#show-settings")
    say(tab, "Who?")
    other.get_by_label("Max tokens").fill("77")
    other.get_by_label("Temperature").fill("0.05")
    gate.let()
    expect_messages(tab, "Who?", WHO)
    expect_messages(other, "Who?", WHO)
    other.get_by_label("Temperature").fill("0.1")
    other.close()
    tab.reload()
    expect_messages(tab, "Who?", WHO)
    expect(tab.locator("#temperature")).to_have_value("0.1")
    expect(tab.locator("#max-tokens")).to_have_value("77")


def test_a_question_outlives_a_reload_before_the_first_word(tab, server, gate):
    say(tab, "Who?")
    wait_for(lambda: server._scheduler.admitted == 1)
    tab.reload()
    expect_messages(tab, "Who?", "")
    gate.let()
    tab.click("#regenerate")
    expect_messages(tab, "Who?", WHO)


def test_what_regenerate_or_new_replaces_is_kept_or_one_step_away(tab, chat_model, gate):
    gate.let(len(load_model(chat_model).tokenizer.encode(WHO)) + 1)
    say(tab, "Who?")
    expect_messages(tab, "Who?", WHO)
    tab.click("#regenerate")
    tab.press("#stop", "Enter")
    expect_messages(tab, "Who?", WHO)
    tab.press("#regenerate", "Enter")
    gate.let(2)  # The first may go to the answer that was stopped.
    expect(tab.locator(".assistant p")).not_to_be_empty()
    tab.press("#stop", "Enter")
    expect(tab.locator(".assistant small")).to_contain_text("stopped")
    tab.click("#undo")
    expect_messages(tab, "Who?", WHO)
    tab.dblclick("#clear")
    tab.reload()
    expect_messages(tab)
    tab.dblclick("#undo")
    expect_messages(tab, "Who?", WHO)


def test_a_double_tap_is_one_action(tab, gate):
    tab.fill("#message", "Who?")
    tab.dblclick("#send")
    gate.let(1)
    expect(tab.locator(".assistant p")).not_to_be_empty()
    tab.fill("#message", "A draft")
    tab.wait_for_timeout(500)
    tab.dblclick("#stop", delay=30)
    expect(tab.locator(".assistant small")).to_have_text(["reciter · stopped"])
    expect(tab.locator("#message")).to_have_value("A draft")


def test_lines_keep_their_direction_and_fences_their_code(tab):
    say(tab, "Hello\nשלום, world!\n```py \na\n```\nb\n  ~~~\n  c\n   ```\n  ~~~ \n```d```")
    expect(tab.locator(".user pre")).to_have_count(2)
    assert tab.locator(".user pre").all_text_contents() == ["a", "c\n ```"]
    assert tab.locator(".user p").all_text_contents()[1:] == ["b", "```d```"]
    left_of = """(p, word) => {
        const range = new Range(), at = p.textContent.indexOf(word);
        range.setStart(p.firstChild, at), range.setEnd(p.firstChild, at + word.length);
        return range.getBoundingClientRect().left;
    }"""
    hebrew, english = (tab.locator(".user p").first.evaluate(left_of, word) for word in ("שלום", "world"))
    assert hebrew > english


@pytest.mark.parametrize(
    ("message", "code", "prose"),
    [
        ("1. ```sh\n   a\n   ```\nb", "a", ["1.", "b"]),
        ("- ```\n  a\n  ```\nb", "a", ["-", "b"]),
        ("```\na\n    ```\n- ```\n```\nb", "a\n    ```\n- ```", ["b"]),
    ],
)
def test_fences_in_lists_and_in_code_swap_nothing(tab, message, code, prose):
    say(tab, message)
    expect(tab.locator(".user")).to_be_visible()
    assert tab.locator(".user pre").all_text_contents() == [code]
    assert tab.locator(".user p").all_text_contents() == prose


def test_a_selection_outlives_the_rest_of_the_answer(tab, gate):
    gate.let(1)
    say(tab, "Who?")
    expect(tab.locator(".assistant p")).to_contain_text("Z")
    tab.eval_on_selector(
        ".assistant p", "p => getSelection().setBaseAndExtent(p.firstChild, 0, p.firstChild, 1)"
    )
    gate.let()
    expect_messages(tab, "Who?", WHO)
    assert tab.evaluate("getSelection().toString()") == "Z"


def test_a_proxys_error_page_is_named_and_the_message_is_kept(tab):
    page = {"status": 502, "content_type": "text/html", "body": "<h1>Bad Gateway</h1>"}
    tab.route("**/chat/completions", lambda route: route.fulfill(**page), times=1)
    say(tab, "Who?")
    expect(tab.locator("#error")).to_contain_text("502 Bad Gateway")
    expect(tab.locator("#message")).to_have_value("Who?")


def test_the_list_follows_a_server_that_restarts_with_other_models(browser_tab, trained_run, chat_model):
    tab = browser_tab
    with overnight.serve(chat_model, port=0, wait=False) as first:
        tab.goto(first.url)
        expect(tab.locator("option")).to_have_text(["reciter"])
    with overnight.serve(trained_run, port=int(first.url.rpartition(":")[2]), wait=False):
        say(tab, "Who?")
        expect(tab.locator("option")).to_have_text(["run"])
        expect(tab.locator("#error")).to_contain_text("no longer has reciter")
