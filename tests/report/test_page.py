import dataclasses
import html
import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
import support
from report_support import copy_of, drawn, healthy_rows, table_rows, write_rows, written
from support import Recorder, metrics, tiny_settings
from typer.testing import CliRunner

import overnight
from overnight import OvernightError
from overnight.cli import app
from overnight.config import Budget, Settings
from overnight.evaluation.results import Result, save_results, weights_fingerprint
from overnight.report import RunPage, history, page
from overnight.run import Run


@pytest.fixture
def run(trained_run, tmp_path):
    return copy_of(trained_run, tmp_path / "run")


def series(path, chart, label=None):
    charts = {each["id"]: each for each in drawn(path)["training"]}
    return next(each for each in charts[chart]["series"] if each.get("label") == label)


def test_a_run_ends_with_a_page_of_its_own_figures(trained_run):
    path, rows = trained_run / "report.html", metrics(trained_run)
    assert series(path, "loss", "training")["y"] == pytest.approx([row["loss"] for row in rows], rel=1e-5)
    for chart, label, key in [
        ("loss", "validation", "valid_loss"),
        *((key, None, key) for key in ("learning_rate", "grad_norm", "tokens_per_second", "mfu")),
    ]:
        having = [row for row in rows if key in row]
        assert series(path, chart, label)["y"] == pytest.approx([row[key] for row in having], rel=1e-5)
        assert series(path, chart, label)["tokens"] == [row["tokens"] for row in having]
    text, result = html.unescape(written(path)), Run(trained_run).result
    for fact in ["Finished after 150 steps", f"{result.valid_loss:.3f}", rows[0]["sample"], result.sample]:
        assert fact in text


def test_the_page_is_refreshed_during_a_run(corpus, tmp_path):
    states = []

    class Watcher(Recorder):
        def info(self, message):
            if (tmp_path / "report.html").exists():
                states.extend(re.findall(r"Running, at step (\d+)", written(tmp_path / "report.html"))[:1])

    overnight.train(
        corpus, steps=20, out=tmp_path, settings=tiny_settings(training__eval_every=5), reporter=Watcher()
    )
    assert states == ["1", "5", "10"]


def test_the_command_on_the_page_repeats_the_run(corpus, tmp_path):
    first = tmp_path / "it's a run"
    overnight.train(corpus, steps=6, out=first, settings=tiny_settings(training__seed=7))
    command = re.search(r"To repeat it</th><td>(.*?)</td>", written(first / "report.html"))[1]
    arguments = [*shlex.split(html.unescape(command))[1:], "--out", str(tmp_path / "again")]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    assert [row["loss"] for row in metrics(tmp_path / "again")] == [row["loss"] for row in metrics(first)]


def test_an_extended_run_says_that_its_command_takes_another_course(run):
    overnight.write_report(run.path)
    assert "Why the result will differ" not in table_rows(run.report_path)
    later = [row | {"step": row["step"] + 20, "tokens": row["tokens"] + 5120} for row in healthy_rows(10)]
    write_rows(run, healthy_rows(20) + later)
    overnight.write_report(run.path)
    assert table_rows(run.report_path)["Why the result will differ"][0].startswith(
        "The run was extended after step 20,"
    )


def test_runs_on_different_texts_are_said_not_to_compare(run, trained_run, tmp_path):
    for checksum, warned in [(run.plan.text.validation_sha256, False), ("0" * 64, True)]:
        text = dataclasses.replace(run.plan.text, validation_sha256=checksum)
        run.write_plan(dataclasses.replace(run.plan, text=text))
        overnight.write_report([run.path, trained_run], out=tmp_path / "both.html")
        assert ("do not compare" in written(tmp_path / "both.html")) == warned


def test_a_page_that_cannot_be_written_costs_one_warning(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(page, "_plotly_path", lambda: tmp_path / "gone.js")
    said = Recorder()
    result = overnight.train(corpus, steps=6, out=tmp_path / "run", settings=tiny_settings(), reporter=said)
    assert result.steps == 6 and Run(tmp_path / "run").finished
    assert sum("report.html could not be written" in warning for warning in said.warnings) == 1


def test_a_long_run_is_thinned_and_keeps_its_extremes(run):
    rows = healthy_rows(30_000)
    rows[17_123]["loss"] = 9.5
    write_rows(run, rows)
    overnight.write_report(run.path)
    loss = series(run.report_path, "loss", "training")
    assert len(loss["y"]) <= 200 and max(loss["high"]) == 9.5
    assert loss["y"][-1] == pytest.approx(3, abs=0.02)
    assert "All 12 samples" in written(run.report_path)


def test_a_refresh_reads_only_whole_new_lines_and_notices_a_rewind(run, monkeypatch):
    rows, refreshed = healthy_rows(100), RunPage(run, Recorder())

    def losses():
        refreshed.refresh()
        return series(run.report_path, "loss", "training")["y"]

    write_rows(run, rows[:60])
    assert len(losses()) == 60
    monkeypatch.setattr(history, "_ROW", parser := Mock(wraps=history._ROW))
    write_rows(run, rows[60:63], "a")
    with run.metrics_path.open("a") as file:
        file.write('{"step": 64, "tok')
    assert len(losses()) == 63 and parser.validate_json.call_count == 3
    write_rows(run, rows[:30] + [row | {"loss": 1.0} for row in rows[30:]])
    assert losses()[30:] == [1.0] * 70


def test_a_run_that_has_not_begun_has_a_page(tmp_path):
    run = Run.create(tmp_path / "run", Settings())
    assert overnight.write_report(run.path).findings == []
    assert "No steps yet" in written(run.report_path)


@pytest.mark.parametrize("damage", [{"loss": "<b>"}, {"tokens": None}, {"mfu": float("inf")}, {"sample": 3}])
def test_a_damaged_line_of_metrics_is_skipped_aloud(run, damage):
    rows = healthy_rows(20)
    rows[6] |= damage
    write_rows(run, rows)
    run.metrics_path.write_text(run.metrics_path.read_text() + "{}\n\n[1]\n" + json.dumps(rows[-1]) + "\n")
    assert overnight.write_report(run.path).findings[-1].text.startswith("4 lines of metrics.jsonl")
    assert "from line 7" in written(run.report_path)
    assert len(series(run.report_path, "loss", "training")["y"]) == 20


def test_only_a_report_is_overwritten(run, tmp_path):
    settings = run.config_path.read_text()
    for taken in (run.config_path, tmp_path):
        with pytest.raises(OvernightError, match="something other than a report"):
            overnight.write_report(run.path, out=taken)
    assert run.config_path.read_text() == settings
    for _ in range(2):
        assert overnight.write_report(run.path, out=tmp_path / "a.html").report == str(tmp_path / "a.html")


def test_the_run_and_the_page_may_be_named_from_the_home_folder(run, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert overnight.write_report("~/run", out="~/a.html").report == str(tmp_path / "a.html")


def test_the_command_joins_runs_of_one_name_and_loads_no_torch(trained_run, tmp_path):
    for parent in ("monday", "tuesday"):
        copy_of(trained_run, tmp_path / parent / "run")
    done = support.overnight(
        "report", "monday/run", "tuesday/run", "--json", cwd=tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"}
    )
    assert '"report": "report.html"' in done.stdout
    assert [each["name"] for each in drawn(tmp_path / "report.html")["runs"]] == ["monday/run", "tuesday/run"]
    imported = set(re.findall(r"\| +(\S+)$", done.stderr, re.MULTILINE))
    assert "jinja2" in imported and not imported & {"torch", "plotly"}
    assert "does not exist" in support.overnight("report", "friday", status=2, cwd=tmp_path).stderr


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_folder_whose_name_is_no_unicode(trained_run, tmp_path):
    run = copy_of(trained_run, tmp_path / os.fsdecode(b"caf\xe9"))
    overnight.write_report(run.path)
    assert "<h1>caf?</h1>" in written(run.report_path)


def test_a_time_budget_and_lost_text_are_named_beside_the_command(run, tmp_path):
    data = run.settings.data.replace(sources=[str(tmp_path / "gone.txt")])
    (run.path / "attempts.json").unlink()
    run.write_settings(run.settings.replace(budget=Budget(time=60), data=data))
    run.write_result(run.result)
    overnight.write_report(run.path)
    rows = table_rows(run.report_path)
    assert "The budget is time" in rows["Why the result will differ"][0]
    assert "gone.txt, which is no longer there" in rows["What it needs"][0]


def test_a_run_without_a_record_of_its_attempts_says_what_is_unknown(tmp_path):
    run = Run(shutil.copytree(Path(__file__).parents[1] / "formats/1/run", tmp_path / "run"))
    rows = metrics(run.path)
    rows[4]["resumed"] = True
    for extra, state in [([], "Stopped at step 10"), ([rows[-1] | {"step": 11}], "Killed at step 11")]:
        write_rows(run, rows + extra)
        overnight.write_report(run.path)
        assert table_rows(run.report_path)["State"][0].startswith(state)
    assert (
        "resumed after step 4, and has no record"
        in table_rows(run.report_path)["Why the result will differ"][0]
    )


def test_scores_on_training_text_are_marked(run):
    scores = [
        Result("run", "quiz", "acc", 0.5, None, 4, 0.5),
        Result("run", "text:a", "bits_per_byte", 1.0, None, 9),
    ]
    save_results(run, scores, weights_fingerprint(run), trained_on=["quiz", "text:a"])
    overnight.write_report(run.path)
    assert written(run.report_path).count("(trained on)") == 2
