"""The page of many runs."""

import dataclasses
import html
import re
import statistics

import pytest
from report_support import copy_of, drawn, healthy_rows, made_up_sweep, table_rows, write_rows, written
from typer.testing import CliRunner

import overnight
from overnight.cli import app
from overnight.comparison.folder import SweepFolder, Trial
from overnight.config import Settings
from overnight.evaluation.results import Result, save_results, weights_fingerprint
from overnight.report.colours import palette
from overnight.run import Run


def groups(page):
    """The words of each group of the ranked table."""
    bodies = re.findall(r"<tbody>(.*?)</tbody>", written(page), re.DOTALL)
    return [" ".join(html.unescape(re.sub("<.*?>", " ", body)).split()) for body in bodies]


def test_a_sweep_is_ranked_with_its_seeds_grouped_and_each_finding_once(trained_run, tmp_path):
    folder = SweepFolder(made_up_sweep(trained_run, tmp_path, widths=[32, 64], budgets=[40], seeds=2))
    record = folder.read()
    refused = Trial("odd", {"model.width": 33, "budget.steps": 40}, 0, problem="It is <odd>.")
    folder.write(dataclasses.replace(record, trials=[refused, *record.trials]))
    said, page = CliRunner().invoke(app, ["report", str(tmp_path)]).output, tmp_path / "report.html"
    best, second, last = groups(page)
    scores = [Run(tmp_path / f"w64-s40-seed{seed}").result.valid_bits_per_byte for seed in (0, 1)]
    assert best.startswith(
        f"1 {statistics.mean(scores):.4f} ± {statistics.stdev(scores):.4f} 64 40 w64-s40-seed0"
    )
    assert "w32-s40-seed0" in second and "w32-s40-seed1" in second and "within noise" not in second
    assert last == "3 – 33 40 odd It is <odd>. 0"
    assert [(run["colour"], run["dash"]) for run in drawn(page)["runs"]] == [(0, 0), (0, 1), (1, 0), (1, 1)]
    (chart,) = drawn(page)["settings"]
    assert (chart["points"][0]["x"], chart["points"][0]["y"]) == (64, pytest.approx(statistics.mean(scores)))
    for text in (said, written(page)):
        assert text.lower().count("still improving") == 1 and "overnight resume" not in text
    assert "The best model.width is at the edge" in written(page)
    assert "in 4 of 4 runs" in written(page) and "No law is fitted" in written(page)
    assert sum(each.kind == "still improving" for each in overnight.write_report(tmp_path).findings) == 4


def test_runs_that_are_named_show_what_differs_and_their_law(trained_run, tmp_path):
    runs = SweepFolder(
        made_up_sweep(trained_run, tmp_path, widths=[32], budgets=[20, 40, 80, 160], seeds=1)
    ).runs()
    score = Result("run", "hellaswag", "acc", 0.27, 0.014, 1000, 0.25)
    save_results(runs[0], [score], weights_fingerprint(runs[0]))
    overnight.write_report([run.path for run in runs], out=(page := tmp_path / "page.html"))
    assert re.findall('<th class="setting">(.*?)<', written(page)) == ["steps"]
    assert float(table_rows(page)["1 \N{MULTIPLICATION SIGN} the largest run"][1]) == pytest.approx(
        runs[-1].result.valid_bits_per_byte, rel=0.01
    )
    assert table_rows(page)[runs[0].path.name][0].startswith("27.00%") and runs[
        1
    ].path.name not in table_rows(page)


def test_runs_that_diverged_or_have_not_begun_come_last(trained_run, tmp_path):
    diverged, new = copy_of(trained_run, tmp_path / "diverged"), Run.create(tmp_path / "new", Settings())
    write_rows(diverged, [row | {"loss": 9.0} if row["step"] > 50 else row for row in healthy_rows(100)])
    overnight.write_report([diverged.path, new.path, trained_run], out=(page := tmp_path / "page.html"))
    first, last = groups(page)
    assert "a seed failed" in first and "diverged Diverged." in first and "new No steps yet" in last


@pytest.mark.parametrize("dark", [False, True])
def test_no_colour_is_used_twice(dark):
    assert len(set(palette(100, dark))) == 100
