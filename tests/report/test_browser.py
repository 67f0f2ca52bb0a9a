"""The page in headless Chromium, opened from disk with the network off."""

import math
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from report_support import copy_of, healthy_rows, made_up_sweep, write_rows
from support import program

import overnight
from overnight.evaluation.results import Result, save_results, weights_fingerprint

MARKUP = '<img src=x onerror="window.ran=1"><a href="x">&amp; {{ 7 * 7 }} %{y} <!-- plotly.js -->'
SAMPLE = f"</pre></script><script>window.ran=1</script>{MARKUP}"
PATIENCE_MS = 180_000  # On a busy machine, drawing takes longer than Playwright's usual 30 s.
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def open_page():
    faults = []

    def opened(path):
        tab = browser.new_context(offline=True, viewport={"width": 1200, "height": 900}).new_page()
        tab.set_default_timeout(PATIENCE_MS)
        tab.faults, tab.requests_made = faults, []
        tab.on("pageerror", lambda error: faults.append(error))
        tab.on("console", lambda message: message.type == "error" and faults.append(message.text))
        tab.on("request", lambda request: tab.requests_made.append(request.url))
        tab.goto(path.as_uri())
        return tab

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=FLAGS)
        yield opened
        browser.close()
    assert faults == []


@pytest.fixture(scope="module")
def tab(trained_run, tmp_path_factory, open_page):
    """Two runs: one with a price, a resume, scores and markup in all its text, and one with an analysis."""
    folder = tmp_path_factory.mktemp("pages")
    run = copy_of(trained_run, folder / MARKUP)
    rows = healthy_rows(2000)
    rows[0]["sample"], rows[999]["resumed"] = SAMPLE, True
    write_rows(run, rows)
    data = run.settings.data.replace(sources=[MARKUP + "x" * 200])
    run.write_settings(run.settings.replace(price=1.8, data=data))
    scores = [
        Result("run", "hellaswag", "acc_token_norm", 0.27, 0.014, 1000, 0.25),
        Result("run", MARKUP, "acc", 0.5, None, 1, 0.5),
        Result("run", f"text:{MARKUP}", "bits_per_byte", 1.234, 0.01, 500),
    ]
    save_results(run, scores, weights_fingerprint(run))
    analysed = shutil.copytree(trained_run, folder / "analysed")
    overnight.analyze(analysed, tokens=512)
    overnight.write_report([run.path, analysed], out=folder / "both.html")
    return open_page(folder / "both.html")


def plot(tab, figure, expression):
    return tab.eval_on_selector(f"#{figure} .plot", f"plot => {expression}")


def test_every_chart_is_drawn_from_the_one_file(tab):
    assert tab.requests_made == [tab.url] and tab.faults == []
    figures = tab.locator("figure").all()
    assert len(figures) == 12
    assert all(figure.locator(".scatterlayer .trace path").count() for figure in figures)


def test_samples_and_names_stay_text(tab):
    assert tab.locator(".sample pre").first.text_content() == SAMPLE
    assert tab.locator("#ranking .run").first.text_content() == MARKUP
    assert MARKUP in tab.locator("#benchmarks .legendtext").all_text_contents()
    assert MARKUP in tab.locator("#each").text_content()
    tab.evaluate("Plotly.Fx.hover(document.querySelector('#mfu .plot'), [{curveNumber: 0, pointNumber: 9}])")
    assert MARKUP in tab.locator("#mfu .hovertext").text_content()
    assert tab.locator("img, a").count() == 0 and tab.evaluate("window.ran") is None


def test_scores_have_error_bars_and_stand_beside_the_quoted_ones(tab):
    cells = tab.locator("#scores tr", has_text="hellaswag").locator("td").all_text_contents()
    assert [" ".join(cell.split()) for cell in cells] == [
        "27.00% ± 1.40 (n = 1,000)",
        "–",
        "29.55%",
        "25.00%",
    ]
    assert plot(tab, "benchmarks", "plot.data.map(trace => trace.x[0])") == [0.2955, 0.25, 0.27, None]
    assert plot(tab, "benchmarks", "plot.data[2].error_x.array[0]") == 0.014
    assert tab.locator("#benchmarks .xerror").count() >= 1
    assert "1.234 ±\xa00.010" in tab.locator("#texts").text_content()


def test_loss_and_resumes_against_tokens_time_and_dollars(tab):
    validation = "plot.data.find(trace => trace.name === 'validation').x.at(-1)"
    for axis, end in [("Steps", 2000), ("Time", 1000 / 60), ("Dollars", 0.5), ("Tokens", 512_000)]:
        tab.get_by_label(axis).check()
        assert plot(tab, "loss", validation) == pytest.approx(end)
        assert plot(tab, "loss", "plot.layout.shapes.map(line => line.x0)") == pytest.approx([end / 2])
    assert tab.locator("#loss .shapelayer").get_by_text("resumed").count() == 1


def test_text_has_contrast_in_light_and_dark(tab):
    def brightness(selector, name):
        colour = tab.eval_on_selector(selector, f"element => getComputedStyle(element).{name}")
        return sum(map(int, colour[4:-1].split(","))) / 765

    for scheme, dark in [("dark", True), ("light", False)]:
        tab.emulate_media(color_scheme=scheme)
        tab.wait_for_function(
            "() => document.querySelector('#loss .plot').layout.paper_bgcolor === colour('card')"
        )
        for ground, ink in [
            (brightness("body", "backgroundColor"), brightness("h1", "color")),
            (brightness("#loss .main-svg", "backgroundColor"), brightness("#loss .xtick text", "fill")),
        ]:
            assert (ground < 0.5) == dark and abs(ground - ink) > 0.5


def test_nothing_is_wider_than_a_phone(tab):
    tab.set_viewport_size({"width": 360, "height": 740})
    tab.wait_for_function("() => document.documentElement.scrollWidth <= 360")
    assert 300 < tab.locator("#loss .main-svg").first.bounding_box()["width"] < 360


def test_the_opening_fall_and_guessing_are_a_click_away(tab):
    guessing = "plot.data.filter(trace => trace.name?.startsWith('guessing')).map(trace => trace.y[0])"
    assert plot(tab, "loss", guessing) == []
    tab.get_by_label("Skip the opening fall").uncheck()
    assert plot(tab, "loss", guessing) == pytest.approx([math.log(300)])
    assert plot(tab, "loss", "plot.layout.yaxis.range[1]") > 6


def test_a_sweep_has_its_own_colours_and_no_column_is_cut_off(trained_run, tmp_path, open_page):
    sweep = made_up_sweep(trained_run, tmp_path, widths=[32, 64, 128], budgets=[40, 80, 160, 320], seeds=1)
    tab = open_page(Path(overnight.write_report(sweep).report))
    assert len(set(plot(tab, "law", "plot.data.slice(2).map(trace => trace.marker.color)"))) == 12
    strong = "plot.data.filter(trace => trace.opacity === 1).map(trace => trace.customdata[0])"
    assert len(plot(tab, "bits", strong)) == tab.locator(".key .run:visible").count() == 5
    tab.get_by_label("Highlight").select_option("11")
    assert plot(tab, "bits", strong) == ["w32-s40-seed0"]
    tab.set_viewport_size({"width": 360, "height": 740})
    tab.wait_for_function("() => document.documentElement.scrollWidth <= 360")
    edges = "cells => cells.map(cell => cell.getBoundingClientRect().right)"
    assert 300 < max(tab.eval_on_selector_all(":is(#ranking, #predictions) td", edges)) <= 360
