"""The closing lines of a run, and the commands that they and the report advise."""

import json
import re
import shlex
import shutil

import pytest
from report_support import healthy_rows, write_rows, written
from support import Recorder, stories, tiny_flags, write_jsonl
from typer.testing import CliRunner

import overnight
from overnight.cli import app
from overnight.run import Run


def command(*arguments, status=0):
    done = CliRunner().invoke(app, list(map(str, arguments)))
    assert done.exit_code == status, done.output
    return done.output


def follow(advice, **placeholders):
    words = shlex.split(re.findall(r": overnight (.*)", advice)[-1])
    return command(*(placeholders.get(word, word) for word in words))


def findings(run):
    return {each.kind: each for each in overnight.write_report(run).findings}


@pytest.fixture
def run(trained_run, tmp_path):
    return shutil.copytree(trained_run, tmp_path / "my run")


def test_a_diverged_run_is_told_a_learning_rate_that_trains(corpus, tmp_path):
    train = ["train", corpus, "--steps", 12, "--recipe", "classic"]
    said = command(*train, "--out", tmp_path / "a", *tiny_flags(training__learning_rate=100))
    assert said.count("Training diverged") == 1 and "Try it" not in said
    overnight.resume(tmp_path / "a", steps=14, reporter=(told := Recorder()))
    assert sum(warning.startswith("Training diverged") for warning in told.warnings) == 1
    found = findings(tmp_path / "a")
    assert "diverged" in found and not any("budget" in each.advice for each in found.values())
    rate = re.search(r"training.learning_rate=([\d.]*\d)", found["diverged"].advice)[1]
    said = command(*train, "--out", tmp_path / "b", *tiny_flags(training__learning_rate=rate))
    assert "Training diverged" not in said and said.count("bits per byte, after") == 1
    assert "(scored on 2 kB)" in said
    assert follow(said, PROMPT="A fox").startswith("A fox")


def test_a_loss_far_above_its_best_has_diverged_and_one_that_never_moved_has_not(run):
    rows = healthy_rows(200)
    write_rows(Run(run), rows[:150] + [row | {"loss": 5.0} for row in rows[150:]])
    assert "far above its best" in findings(run)["diverged"].text
    write_rows(Run(run), [row | {"loss": 5.75} for row in rows[:3]])
    assert "diverged" not in findings(run)


def test_a_fine_tune_that_beats_its_base_has_not_diverged_for_an_easy_first_batch(trained_run, tmp_path):
    (text := tmp_path / "new.txt").write_text("".join(f"Entry {n}: {n * n} quarts.\n" for n in range(900)))
    result = overnight.train(text, base=trained_run, steps=10, out=tmp_path / "run")
    assert result.valid_bits_per_byte < result.valid_bits_per_byte_before
    rows = [row | {"loss": 3.4} for row in healthy_rows(10)]
    write_rows(Run(result.run), [rows[0] | {"loss": 1.0}, *rows[1:]])
    assert "diverged" not in findings(result.run)
    settings = {"training.learning_rate": 30}
    ruined = overnight.train(text, base=trained_run, steps=12, out=tmp_path / "ruined", settings=settings)
    assert "diverged" in findings(ruined.run)


def test_the_budget_that_still_improving_advises_extends_the_run(corpus, tmp_path):
    command("train", corpus, "--tokens", 2560, "--out", tmp_path / "my run", *tiny_flags())
    rows = [row | {"valid_loss": 5 - row["progress"]} for row in healthy_rows(10)]
    write_rows(Run(tmp_path / "my run"), rows)
    follow(findings(tmp_path / "my run")["still improving"].advice)
    assert Run(tmp_path / "my run").result.tokens == 5120


def test_damaged_scores_and_analysis_are_made_again_as_advised(run):
    Run(run).write_settings(
        Run(run).settings.replace(analysis=Run(run).settings.analysis.replace(tokens=512))
    )
    for name in ("eval.json", "analysis.json"):
        (run / name).write_text('{"results": [{"mod')
    with (run / "metrics.jsonl").open("a") as file:
        file.write('{}\n\n7\n{"step": "x", "skipped_batches": []}\n')
    _, scores, analysis = [
        each for each in overnight.write_report(run).findings if each.kind == "damaged file"
    ]
    assert "`overnight eval` again" in scores.advice
    command("eval", run, "--limit", 1)
    follow(analysis.advice)
    assert json.loads((run / "eval.json").read_text())["results"]
    assert "metrics.jsonl" in findings(run)["damaged file"].text


@pytest.mark.parametrize(
    ("key", "remedy"),
    [
        ("training.wandb", "Give --log wandb"),
        ("training.lr", "Choose from: training."),
        ("trainig.sed", "Did you mean training.seed?"),
        ("model.dropout", "Did you mean training.dropout?"),
    ],
)
def test_only_a_near_setting_is_suggested(key, remedy):
    with pytest.raises(overnight.OvernightError) as refusal:
        overnight.plan(steps=1, settings={key: 1})
    assert refusal.value.remedy.startswith(remedy)


def test_status_passes_over_values_of_the_wrong_type(run):
    Run(run).write_settings(Run(run).settings.replace(budget=Run(run).settings.budget.replace(steps=999)))
    write_rows(Run(run), [*healthy_rows(10), {"step": 11, "loss": "x", "tokens": [], "progress": None}])
    status = overnight.status(run)
    assert (status.steps, status.tokens, status.loss) == (11, 2560, healthy_rows(10)[-1]["loss"])
    command("status", run)


def test_a_run_without_validation_text(tmp_path):
    text, run = write_jsonl(tmp_path / "text.jsonl", stories(30)), tmp_path / "run"
    flags = tiny_flags(data__valid_size=0, training__valid_bytes=None)
    said = command("train", text, "--steps", 6, "--out", run, *flags)
    assert "with no validation text" in said and "Validation loss" not in said
    page = written(run / "report.html")
    assert "Finished model" in page and "validation loss" not in page
    with pytest.raises(overnight.OvernightError, match=r"no validation text.\n.*--text"):
        overnight.evaluate(run)
    assert "bits per byte" in follow(re.search("To score it.*", said)[0], SOURCE=text)
    assert {row.stretch for row in overnight.analyze(run, tokens=512).measurements} == {"seen"}
    overnight.export_model(run, hf=tmp_path / "model")
    card = (tmp_path / "model" / "README.md").read_text()
    assert "Qwen3 block, Muon" in card and "validation text" not in card
