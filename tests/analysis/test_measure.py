import csv
import dataclasses
import json
import shutil
import signal

import pytest
from report_support import drawn
from support import Recorder, tiny_settings
from typer.testing import CliRunner

import overnight
from overnight import OvernightError, files
from overnight.analysis import noise
from overnight.cli import app

QUICK = {"tokens": 1024, "directions": 3}


@pytest.fixture(scope="module")
def kept(corpus, tmp_path_factory):
    out = tmp_path_factory.mktemp("kept") / "run"
    overnight.train(
        corpus, steps=30, out=out, settings=tiny_settings(training__keep_checkpoints=3, model__layers=1)
    )
    return out


@pytest.fixture
def run(kept, tmp_path):
    return shutil.copytree(kept, tmp_path / "run")


@pytest.fixture
def draws(monkeypatch):
    """Counts the draws, and presses Ctrl-C after as many as `draws.until`."""

    def counting(*arguments, draw=noise.draw):
        result = draw(*arguments)
        counting.made += 1
        if counting.made == counting.until:
            signal.raise_signal(signal.SIGINT)
        return result

    counting.made, counting.until = 0, None
    monkeypatch.setattr(noise, "draw", counting)
    return counting


def command(run, *flags):
    return CliRunner().invoke(app, ["analyze", str(run), "--tokens", "1024", "--directions", "3", *flags])


def test_a_run_may_be_named_from_the_home_folder(run, monkeypatch):
    monkeypatch.setenv("HOME", str(run.parent))
    with pytest.raises(OvernightError, match="--directions"):
        overnight.analyze("~/run", directions=1)


def test_each_kept_checkpoint_is_measured_into_json_csv_and_the_report(run):
    printed = json.loads(command(run, "--json").stdout)
    assert printed == json.loads((run / "analysis.json").read_text())
    rows = printed["measurements"]
    assert [(row["step"], row["stretch"]) for row in rows] == [
        (step, split) for step in (10, 20, 30) for split in ("seen", "unseen")
    ]
    assert rows[0]["loss"] > rows[2]["loss"] > rows[4]["loss"]
    assert printed["noise_scale"] == sorted(row["noise_scale"] for row in rows[1::2])[1]
    with (run / "analysis.csv").open(newline="") as file:
        assert list(csv.DictReader(file)) == [{key: str(value) for key, value in row.items()} for row in rows]
    charts = {chart["title"]: chart["series"] for chart in drawn(run / "report.html")["analysis"]}
    along_noise = next(each for each in charts["Curvature"] if each["label"] == "along the noise, unseen")
    assert along_noise["y"] == [row["noise_curvature"] for row in rows[1::2]]
    assert "The gradient noise scale is about" in command(run).stdout


def test_the_cost_is_said_before_any_work(run, draws):
    draws.until = 1

    class Listener(Recorder):
        def info(self, message):
            self.infos.append((message, draws.made))

    with pytest.raises(KeyboardInterrupt):
        overnight.analyze(run, **QUICK, reporter=(said := Listener()))
    message, made = said.infos[0]
    assert "6 of 6 pairs" in message and "about" in message and made == 0


def test_a_stopped_analysis_resumes_to_the_same_figures(run, kept, tmp_path, draws):
    draws.until = 7
    assert command(run).exit_code == 130
    partial = json.loads((run / "analysis.json").read_text())
    assert len(partial["measurements"]) == 2 and not partial["finished"]
    resumed = overnight.analyze(run, **QUICK)
    assert draws.made == 18 and resumed.finished
    at_once = overnight.analyze(shutil.copytree(kept, tmp_path / "other"), **QUICK)
    assert resumed == dataclasses.replace(at_once, run=str(run))


def test_work_is_reused_only_where_it_holds(run, draws):
    for step in (10, 20):
        files.remove(run / "checkpoints" / f"step-{step}")
    for changes, made in [
        ({}, 6),
        ({"directions": 4}, 2),
        ({"exact": True}, 6),
        ({"tokens": 768}, 6),
        ({}, 0),
    ]:
        draws.made = 0
        overnight.analyze(run, **QUICK | changes)
        assert draws.made == made


def test_a_damaged_checkpoint_is_left_out_aloud(run):
    with (run / "checkpoints" / "step-20" / "model.safetensors").open("r+b") as file:
        file.seek(-4, 2)
        file.write(b"oops")
    analysis = overnight.analyze(run, tokens=512, reporter=(said := Recorder()))
    assert {row.step for row in analysis.measurements} == {10, 30}
    assert "step-20 is damaged" in said.warnings[0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tokens": "lots"}, "not a whole number"),
        ({"tokens": 0}, "cannot be 0"),
        ({"directions": 1}, "--directions cannot be 1"),
        ({"cache": "nowhere"}, "not a token cache"),
    ],
)
def test_bad_options_are_refused(run, options, cause):
    with pytest.raises(OvernightError, match=cause):
        overnight.analyze(run, **options)


def test_a_run_without_checkpoints_is_refused(run):
    files.remove(run / "checkpoints")
    with pytest.raises(OvernightError, match="no checkpoint to analyze"):
        overnight.analyze(run)
