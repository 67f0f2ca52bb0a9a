"""Folders as releases stored them, in `formats/`. A stored example is never edited or made again."""

import json
import os
import shutil
from pathlib import Path

import pytest
from data_support import refusal

import overnight
from overnight import migrations
from overnight.comparison.folder import SweepFolder, open_run_or_sweep
from overnight.config import load_settings
from overnight.data.cache import TokenCache
from overnight.run import Run

FORMATS = Path(__file__).with_name("formats")
RUNS = sorted(path.parent for path in FORMATS.rglob("run.json"))
SWEEPS = sorted(path.parent for path in FORMATS.rglob("sweep.json"))
CACHES = sorted(path.parent for path in FORMATS.rglob("manifest.json"))


def name(path):
    return path.relative_to(FORMATS).as_posix()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def copied(example, made_in, tmp_path):
    """Copy an example, with settings that name the copy's text."""
    folder = shutil.copytree(FORMATS / example, tmp_path / "stored")
    for config in folder.rglob("config.yaml"):
        config.write_text(config.read_text().replace(made_in, folder.as_posix()))
    return folder


@pytest.fixture
def stopped(tmp_path):
    """Runs with `--chat` of format 1. `expected.json` has the scores of an unbroken one."""
    return copied("1-chat-stopped", "/tmp/format-1-stages", tmp_path)


def assert_ends_as_expected(run, expected):
    """Pretraining goes on as it was planned. Tuning is planned now, by rules that may have changed."""
    result, base_loss = overnight.resume(run), json.loads(expected.read_text())["base_loss"]
    assert overnight.load(result.base_run).score("A fox.").loss == pytest.approx(base_loss, rel=1e-4)
    assert (result.steps, result.conversations) == (3, 12)
    assert json.loads((run / "run.json").read_text())["format"] == migrations.FORMAT


@pytest.mark.parametrize("stored", RUNS + SWEEPS, ids=name)
def test_a_stored_folder_is_read_without_being_written(stored, tmp_path):
    example = FORMATS / stored.relative_to(FORMATS).parts[0]
    copy = shutil.copytree(example, tmp_path / "copy")
    before, folder = contents(copy), open_run_or_sweep(copy / stored.relative_to(example))
    assert load_settings(folder.config_path) == folder.settings
    assert overnight.status(folder.path).state == ("finished" if folder.finished else "stopped")
    overnight.write_report(folder.path, out=tmp_path / "report.html")
    if folder.model_path.exists() and folder.tokenizer_path.exists():
        assert overnight.load(folder.path).score("A fox").loss > 0
    assert contents(copy) == before


@pytest.mark.parametrize("stored", CACHES, ids=name)
def test_a_stored_cache_opens(stored):
    cache = TokenCache.open(stored)
    cache.verify(overnight.Reporter())
    assert cache.tokenizer.vocab_size == cache.vocab_size and cache.manifest.format == migrations.FORMAT


@pytest.mark.parametrize("state", ["in-pretraining", "while-moving", "between"])
def test_a_run_with_chat_goes_on_from_wherever_it_stopped(stopped, state):
    assert_ends_as_expected(stopped / state, stopped / "expected.json")


def test_such_a_run_gets_a_lost_tokenizer_back_before_its_files_move(stopped):
    (stopped / "in-pretraining/tokenizer.json").unlink()
    assert_ends_as_expected(stopped / "in-pretraining", stopped / "expected.json")


def test_the_config_of_such_a_run_repeats_both_stages(stopped, tmp_path):
    result = overnight.train(config=stopped / "in-pretraining/config.yaml", out=tmp_path / "run")
    assert (Run(result.base_run).result.steps, result.steps) == (9, 3)


def test_a_kill_at_any_moment_of_the_move_loses_nothing(stopped, tmp_path, monkeypatch):
    run, kills = stopped / "in-pretraining", []
    weights = (run / "checkpoints/step-4/model.safetensors").read_bytes()

    def killed_after(real):
        def call(*given, **named):
            real(*given, **named)
            kills.append(shutil.copytree(run, tmp_path / f"kill-{len(kills)}"))

        return call

    with monkeypatch.context() as patch:
        for function in ("replace", "unlink"):
            patch.setattr(os, function, killed_after(getattr(os, function)))
        migrations.rearrange(run)
    assert len(kills) > 10
    for folder in kills:
        for _ in ("as the kill left it", "once the move is repeated"):
            stage = Run.open(folder).current
            assert (stage.checkpoints_path / "step-4/model.safetensors").read_bytes() == weights
            assert len(list(stage.metrics())) == 4 and stage.plan and stage.tokenizer_path.exists()
            migrations.rearrange(folder)
        assert stage.path == folder / "pretrained" and not (folder / "checkpoints").exists()
    assert_ends_as_expected(kills[len(kills) // 2], stopped / "expected.json")


def test_a_run_with_chat_of_format_2_goes_on_from_its_pretraining(tmp_path):
    stored = copied("2", "/tmp/format-2", tmp_path)
    assert_ends_as_expected(stored / "chat-in-pretraining", stored / "expected.json")
    finished = Run.open(stored / "chat")
    assert finished.finished and finished.result.base_run == str(stored / "chat/pretrained")
    assert overnight.load(finished.path).chat("Who?", max_tokens=2).prompt_ids


def test_a_run_and_a_sweep_of_format_2_go_on(tmp_path):
    stored = copied("2", "/tmp/format-2", tmp_path)
    result = overnight.resume(stored / "run", settings={"data.sources": str(stored / "cache")})
    expected = json.loads((stored / "expected-run.json").read_text())
    assert (result.steps, result.valid_loss) == (8, pytest.approx(expected["valid_loss"], rel=1e-4))
    table = (stored / "sweep/results.csv").read_text()
    assert len(overnight.sweep(out=stored / "sweep").results) == 2
    assert (stored / "sweep/results.csv").read_text() == table


def test_the_old_switch_for_tensorboard_becomes_a_logger(tmp_path):
    config = (FORMATS / "1-with-chat/run/config.yaml").read_text()
    (tmp_path / "config.yaml").write_text(config.replace("tensorboard: false", "tensorboard: true"))
    assert load_settings(tmp_path / "config.yaml").training.log == ["tensorboard"]
    sweep = json.loads((FORMATS / "1-sweep/sweep/sweep.json").read_text())
    sweep["shared"] |= {"training.tensorboard": True, "training.log": ["wandb"]}
    (tmp_path / "sweep.json").write_text(json.dumps(sweep))
    shared = SweepFolder(tmp_path).read().shared
    assert shared["training.log"] == ["tensorboard", "wandb"] and "training.tensorboard" not in shared


@pytest.mark.parametrize("file", ["run.json", "sweep.json", "config.yaml"])
def test_a_newer_format_is_refused(tmp_path, file):
    (tmp_path / file).write_text(json.dumps({"format": migrations.FORMAT + 1, "plan": "something new"}))
    read = (load_settings, tmp_path / file) if file == "config.yaml" else (overnight.status, tmp_path)
    assert f"has format {migrations.FORMAT + 1}" in (said := refusal(*read)) and "Upgrade" in said
