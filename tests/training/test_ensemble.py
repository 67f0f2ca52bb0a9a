"""An ensemble's members learn apart, the run's model learns from them, and all of it resumes exactly."""

import json

import pytest
import torch
from safetensors.torch import load_file
from support import metrics, tiny_settings

import overnight
from overnight.report.findings import findings
from overnight.report.page import RunPage
from overnight.reporter import Reporter
from overnight.run import Run

SETTINGS = tiny_settings(training__ensemble=2, training__dropout=0.1, training__bpe_dropout=0.1)


def test_members_are_annealed_then_distilled_and_both_halves_resume_exactly(corpus, stop_after, tmp_path):
    options = {"steps": 24, "settings": SETTINGS | {"training.eval_every": 12}}
    run = Run(overnight.train(corpus, **options, out=tmp_path / "alone").run)
    rows = metrics(run.path)
    rates = [row["learning_rate"] for row in rows]
    assert rates[11] == pytest.approx(0.05 * max(rates)) == rates[23] and rates[12] == max(rates)
    assert rows[23]["valid_loss"] < rows[0]["valid_loss"] - 0.5

    held = load_file(run.checkpoints_path / "step-24/optimizer.safetensors")
    tables = [held[f"member-{number}.head.weight"] for number in (0, 1)]
    assert not torch.equal(*tables) and not load_file(run.model_path)["head.weight"].equal(tables[0])

    for step in 5, 15:
        stop_after(step, corpus, **options, out=tmp_path / f"{step}")
        overnight.resume(tmp_path / f"{step}")
        assert Run(tmp_path / f"{step}").model_path.read_bytes() == run.model_path.read_bytes()
    assert overnight.resume(tmp_path / "15", steps=32).steps == 32

    # The student's loss is a teacher's entropy at best, so its rise is no divergence.
    for row in rows:
        row["loss"] = 1.5 if row["step"] <= 12 else 3.5
    run.metrics_path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert "diverged" not in [each.kind for each in findings(RunPage(run, Reporter())._snapshot())]


def test_an_ensemble_is_for_a_new_model(corpus, trained_run):
    with pytest.raises(overnight.OvernightError, match="ensemble is for a new model"):
        overnight.plan(corpus, base=trained_run, steps=2, settings={"training.ensemble": 2})
