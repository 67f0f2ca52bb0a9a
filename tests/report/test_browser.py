"""The page in headless Chromium, opened from disk with the network off."""

import math
import shlex
import shutil
from pathlib import Path

import pytest
from conversation_support import write_faq
from playwright.sync_api import sync_playwright
from report_support import copy_of, healthy_rows, made_up_sweep, write_rows
from support import metrics, program, stories, tiny_settings, write_jsonl
from typer.testing import CliRunner

import overnight
from overnight.cli import app
from overnight.comparison.folder import SweepFolder
from overnight.evaluation.results import Result, save_results, weights_fingerprint
from overnight.run import Run

pytestmark = pytest.mark.slow

MARKUP = '<img src=x onerror="window.ran=1"><a href="x">&amp; {{ 7 * 7 }} %{y} <!-- plotly.js -->'
SAMPLE = f"</pre></script><script>window.ran=1</script>{MARKUP}"
PATIENCE_MS = 180_000  # On a busy machine, drawing takes longer than Playwright's usual 30 s.
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def open_page():
    faults = []

    def opened(path, charts=True):
        """Drawing the charts takes most of the time."""
        viewport = {"width": 1200, "height": 900}
        tab = browser.new_context(offline=True, viewport=viewport, java_script_enabled=charts).new_page()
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


def words(tab, selector):
    return " ".join(tab.locator(selector).first.text_content().split())


def fact(tab, heading, table="facts"):
    return tab.locator(f"#{table} tr", has=tab.get_by_role("rowheader", name=heading)).locator("td")


def headline(tab):
    return dict(
        zip(*(tab.locator(f"#headline {tag}").all_text_contents() for tag in ("dt", "dd")), strict=True)
    )


@pytest.fixture(scope="module")
def chat(corpus, tmp_path_factory):
    """Both stages, begun with relative paths. So few conversations have no validation split."""
    folder = tmp_path_factory.mktemp("chat")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        overnight.train(
            corpus, chat=write_faq(Path("faq.csv")), steps=30, out="run", settings=tiny_settings()
        )
    return Run(folder / "run")


def test_each_stage_of_a_chat_run_has_a_true_page(chat, open_page, tmp_path):
    tab, base = open_page(chat.report_path, charts=False), Run(chat.pretrained_path)
    assert words(tab, "#state").startswith("Finished after 3 steps")
    stages = fact(tab, "Pretraining", "stages").all_text_contents()
    assert stages[0] == "27" and f"{base.result.valid_loss:.3f}" in stages[-1]
    assert "tuning alone" in fact(tab, "What that repeats").text_content()
    commands = {chat: fact(tab, "To repeat it").text_content()}

    tab.get_by_role("link", name="Its own page").click()
    tab.wait_for_url(base.report_path.as_uri())
    assert words(tab, "h1") == "run/pretrained" and words(tab, "#state").startswith("Finished after 27 steps")
    assert headline(tab)["Validation loss"] == f"{base.result.valid_loss:.3f}"
    assert fact(tab, "Why the result will differ").count() == 0
    commands[base] = fact(tab, "To repeat it").text_content()
    for run, command in commands.items():
        again = tmp_path / run.path.name
        assert CliRunner().invoke(app, [*shlex.split(command)[1:], "--out", str(again)]).exit_code == 0
        assert [row["loss"] for row in metrics(again)] == [row["loss"] for row in metrics(run.path)]


def test_a_tuned_run_shows_its_answers_and_no_score_that_it_lacks(chat, open_page):
    tab, result = open_page(chat.report_path), chat.result
    before, after = tab.locator("#answers pre").all()
    assert (before.text_content(), after.text_content()) == (
        result.sample_before.strip(),
        result.sample.strip(),
    )
    assert before.bounding_box()["y"] == after.bounding_box()["y"]
    figures = headline(tab)
    assert figures["Answers given back"] == f"{result.answers_recalled} of 12"
    assert "Training loss" in figures and "–" not in figures.values()
    assert fact(tab, "Validation text").text_content() == "None"
    assert "validation" not in plot(tab, "loss", "plot.data.map(trace => trace.name)")
    pretraining = [row["loss"] for row in metrics(chat.pretrained_path)]
    assert plot(tab, "pretraining-loss", "plot.data[0].y") == pytest.approx(pretraining)
    assert "weights" not in words(tab, "header") and "Diverged" not in words(tab, "#findings")
    tab.set_viewport_size({"width": 360, "height": 740})
    tab.wait_for_function("() => document.documentElement.scrollWidth <= 360")


def test_the_page_says_where_a_run_stands(corpus, tmp_path, stop_after, around_steps, open_page):
    run = Run(tmp_path / "run")
    stop_after(6, corpus, steps=20, out=run.path, settings=tiny_settings(training__eval_every=2))
    tab = open_page(run.report_path, charts=False)

    def state(page):
        tab.goto(page.as_uri())
        return words(tab, "#state").partition(" ·")[0]

    assert state(run.report_path) == "Stopped at step 6, 30% through its budget"
    assert f"checkpoint of step 6: overnight resume {run.path}" in words(tab, "#state-note")
    overnight.resume(run.path, steps=10, settings={"training.dropout": 0.2})
    assert state(run.report_path) == "Finished after 10 steps"
    reasons = fact(tab, "Why the result will differ").text_content()
    assert reasons == "Steps 1 to 6 had budget.steps=20, training.dropout=0.0, which a resume changed."

    def copying(step, number, _):
        if number == 3:  # A kill leaves the folder as it is at that moment.
            shutil.copytree(run.path, tmp_path / "killed")
            raise overnight.OvernightError(MARKUP)
        return step()

    with around_steps(copying), pytest.raises(overnight.OvernightError):
        overnight.resume(run.path, steps=30)
    position = "at step 12, 10% through the extension that began after step 10"
    assert state(run.report_path) == f"Failed {position}" and words(tab, "#state-note") == MARKUP
    left = tmp_path / "killed/report.html"
    assert state(left) == f"Running, {position}"
    live = open_page(left)
    assert plot(live, "loss", "plot.layout.shapes.map(line => line.label.text)") == ["resumed", "extended"]
    assert live.locator("#overdue").is_hidden()
    live.evaluate("() => { const later = Date.now() + 8 * 3600e3; Date.now = () => later; showIfOverdue(); }")
    assert live.locator("#overdue").is_visible()
    overnight.write_report(left.parent)
    assert state(left) == f"Killed {position}" and "checkpoint of step 10" in words(tab, "#state-note")


def test_a_headline_of_earlier_weights_says_so_and_the_curve_marks_them(tmp_path, open_page):
    text, valid = (
        write_jsonl(tmp_path / "a.jsonl", stories(2)),
        write_jsonl(tmp_path / "b.jsonl", stories(2, 1)),
    )
    run, settings = Run(tmp_path / "run"), tiny_settings(training__eval_every=10, training__dropout=0)
    overnight.train(
        text, valid=valid, steps=15, out=run.path, settings=settings | {"training.bpe_dropout": 0}
    )
    overnight.resume(run.path, steps=60, settings={"training.eval_every": 100})
    best = metrics(run.path)[14]
    shutil.rmtree(run.checkpoints_path)
    tab = open_page(Path(overnight.write_report(run.path).report))
    assert words(tab, "#state").startswith(
        f"Finished after 60 steps, extended after step 15, with the weights of step {best['step']} "
    )
    assert headline(tab)["Validation loss"] == f"{best['valid_loss']:.3f}"
    marks = plot(tab, "loss", "plot.layout.shapes.map(line => [line.label.text, line.x0])")
    assert ["weights kept", best["tokens"]] in marks


def test_runs_that_blew_up_do_not_flatten_the_others(trained_run, tmp_path, open_page):
    folder = SweepFolder(made_up_sweep(trained_run, tmp_path, widths=[32, 64], budgets=[40], seeds=2))
    wild = dict.fromkeys(["loss", "valid_loss", "valid_bits_per_byte"], 1e5)
    for run, until in zip(folder.runs(), (40, 8), strict=False):  # One diverges, and one comes back.
        write_rows(run, [row | wild if 4 < row["step"] <= until else row for row in metrics(run.path)])
    tab = open_page(Path(overnight.write_report(tmp_path).report))
    for label in ("Skip the opening fall", "Log scale"):
        for chart in ("bits", "loss"):
            low, high = plot(tab, chart, "plot.layout.yaxis.range")
            ends = plot(tab, chart, "plot.data.map(trace => trace.y.at(-1)).filter(y => y < 100)")
            assert len(ends) >= 3 and low < min(ends) and max(ends) < high < 20
        tab.get_by_label(label).click()
    assert 10 ** plot(tab, "loss", "plot.layout.yaxis.range[1]") < 20


def test_a_mixture_has_one_score_on_the_page_of_its_sweep(corpus, tmp_path, open_page):
    numbers = write_jsonl(tmp_path / "numbers.jsonl", [f"{n * 7919:x} " * 30 for n in range(100)])
    options = {"steps": 3, "procs": 1, "settings": tiny_settings(training__valid_bytes=500)}
    result = overnight.sweep(
        [corpus, numbers], vary={"weights": "(90,10),(10,90)"}, out=tmp_path / "sweep", **options
    )
    tab = open_page(tmp_path / "sweep/report.html", charts=False)
    for row, ranked in zip(tab.locator("#ranking tbody").all(), result.results, strict=True):
        own = Run(ranked.runs[0]).result.valid_bits_per_byte
        assert abs(own - ranked.mean) > 0.01 and f"{own:.3f}" not in words(tab, "header")
        assert row.locator(".score b").text_content() == f"{ranked.mean:.4f}"
        assert row.locator("[data-label=bpb]").text_content() == f"{ranked.mean:.3f}"
    assert tab.locator("#bits").count() == 0 and "plain mean" in words(tab, "header")
