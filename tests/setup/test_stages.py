"""`--chat`: pretraining and tuning, in one run folder and one budget."""

import itertools
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from conversation_support import write_faq
from data_support import refusal, write
from safetensors.torch import load_file
from support import Recorder, metrics, tiny_settings

import overnight
from overnight import pipeline
from overnight.data.cache import TokenCache, deadline
from overnight.launch.vast import shortlist
from overnight.run import Run
from overnight.setup import from_pretrained, stages
from overnight.training.budget import Clock

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    return {"chat": write_faq(tmp_path_factory.mktemp("faq") / "faq.csv"), "settings": tiny_settings()}


@pytest.fixture(scope="module")
def whole(corpus, options, tmp_path_factory):
    return overnight.train(corpus, steps=30, out=tmp_path_factory.mktemp("both") / "run", **options)


def test_one_budget_gives_both_models(whole):
    base = Run.open(whole.base_run)
    assert (base.result.steps, whole.steps, whole.conversations) == (27, 3, 12)
    assert base.finished and len(metrics(base.path)) == 27 and len(metrics(whole.run)) == 3
    assert whole.seconds > base.result.seconds
    assert overnight.load(whole.run).chat("Who?", max_tokens=2).prompt_ids
    assert "base model" in refusal(overnight.load(base.path).chat, "Who?")
    reporter = Recorder()
    assert overnight.resume(whole.run, steps=3, reporter=reporter) == whole
    assert "--steps counts the tuning alone" in reporter.warnings[0]


@pytest.mark.parametrize("step", [10, 27, 28])
def test_a_stop_in_either_stage_or_between_them_changes_nothing(
    corpus, options, whole, tmp_path, stop_after, step
):
    stop_after(step, corpus, steps=30, out=tmp_path / "run", **options)
    run = Run(tmp_path / "run")
    assert not run.finished and run.current.path == (run.pretrained_path if step == 10 else run.path)
    assert overnight.status(run.path).steps == {10: 10, 27: 0, 28: 1}[step]
    assert overnight.resume(tmp_path / "run").base_run == str(tmp_path / "run" / "pretrained")
    weights = [load_file(Run(run).model_path) for run in (whole.run, tmp_path / "run")]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_a_failure_between_the_stages_loses_nothing(corpus, options, tmp_path, monkeypatch):
    def fail(*_, **__):
        raise OSError("The disk is full")

    options = options | {"settings": tiny_settings(data__valid_size=0, training__valid_bytes=None)}
    with monkeypatch.context() as patch, pytest.raises(OSError, match="disk"):
        patch.setattr(from_pretrained, "with_markers", fail)
        overnight.train(corpus, tokens=12_000, out=tmp_path / "run", **options)
    # The clock goes on from pretraining's, so a new rental's time must be added to that.
    assert shortlist._done(Run(tmp_path / "run")) == (Run(tmp_path / "run/pretrained").result.seconds, 0)
    result = overnight.resume(tmp_path / "run")
    assert result.valid_loss is None
    assert 11_000 < result.tokens + Run(result.base_run).result.tokens <= 12_000


def test_pretraining_is_an_ordinary_run_from_its_start_and_nothing_moves(
    corpus, options, tmp_path, stop_after
):
    run, told = Run(tmp_path / "run"), Recorder()
    stop_after(4, corpus, steps=10, out=run.path, reporter=told, **options)
    (stage,) = run.stages
    assert told.infos[-1].endswith(f"overnight resume {run.path}")
    assert stage.settings.budget.steps == 9 and not stage.settings.chat.sources
    assert not run.checkpoints_path.exists() and "through its pretraining" in run.report_path.read_text()
    assert overnight.load(run.path).score("A fox.") == overnight.load(stage.path).score("A fox.")
    before, tokenizer = [each.config_path.read_bytes() for each in (run, stage)], stage.tokenizer_path.stat()
    assert "leaves nothing to add" in refusal(overnight.resume, run.path, steps=4)
    assert (
        "cuda" in refusal(overnight.resume, run.path, steps=20, settings={"training.device": "cuda"}).lower()
    )
    assert [each.config_path.read_bytes() for each in (run, stage)] == before

    changes = {"training.dropout": 0.1, "training.eval_every": 2}
    assert overnight.resume(run.path, steps=20, settings=changes).steps == 2
    assert (stage.result.steps, stage.settings.training.dropout, run.settings.training.eval_every) == (
        18,
        0.1,
        2,
    )
    assert stage.tokenizer_path.stat().st_ino == tokenizer.st_ino


@pytest.mark.parametrize("seconds_left", [0, 200])
def test_tuning_fits_whatever_time_pretraining_leaves(corpus, options, tmp_path, monkeypatch, seconds_left):
    """The clock jumps in pretraining's last score, as on a busy machine. By then the conversations are prepared."""
    monkeypatch.setenv("OVERNIGHT_HOME", str(tmp_path / "home"))
    real, told = pipeline._result, Recorder()

    def slow_result(loop):
        if loop.run.parent:
            assert len(list(tmp_path.glob("home/caches/faq-*/manifest.json"))) == 1
            loop.stopwatch.add(600 - seconds_left - loop.stopwatch.read())
        return real(loop)

    real_progress = Clock.next_progress
    monkeypatch.setattr(pipeline, "_result", slow_result)
    monkeypatch.setattr(Clock, "next_progress", lambda *given: min(1.0, real_progress(*given) + 0.2))
    result = overnight.train(corpus, time="10m", out=tmp_path / "run", reporter=told, **options)
    run = Run(result.run)
    assert run.finished and result.steps and result.conversations == 12
    assert run.settings.data.sources == [str(options["chat"])]
    assert len(list(tmp_path.glob("home/caches/faq-*/manifest.json"))) == 1
    assert any("of the budget are not spent" in said for said in told.infos) == bool(seconds_left)


def test_conversations_that_would_take_pretrainings_time_are_cut_aloud(
    corpus, options, tmp_path, monkeypatch
):
    def prepare_slowly(*given):
        monkeypatch.setattr(deadline, "FEWEST_BYTES", 1024)
        monkeypatch.setattr(
            deadline, "time", SimpleNamespace(perf_counter=itertools.count(step=1e4).__next__)
        )
        caches.append(TokenCache.open(real(*given)))
        raise KeyboardInterrupt

    real, caches, told = stages.prepare_ahead, [], Recorder()
    faq = write_faq(tmp_path / "faq.csv", [(f"Who is number {n}?", f"A fox, {n} times.") for n in range(300)])
    monkeypatch.setattr(stages, "prepare_ahead", prepare_slowly)
    with pytest.raises(KeyboardInterrupt):
        overnight.train(corpus, time="10m", out=tmp_path / "run", reporter=told, **options | {"chat": faq})
    assert 0 < caches[0].documents < 300 and any("too much of the budget" in said for said in told.warnings)


def test_conversations_are_checked_before_pretraining(corpus, options, tmp_path):
    def refused(sources, **changes):
        return refusal(overnight.train, sources, steps=30, out=tmp_path / "run", **options | changes)

    log = write(tmp_path / "log.txt", "1/2/23, 10:00 - Ann: Hello\n1/2/23, 10:01 - Bo: Hi\n")
    assert "holds no conversations" in refused(corpus, chat=corpus)
    assert "Nobody is called 'Cy'" in refused(corpus, chat=log, assistant="Cy")
    assert "text to pretrain on" in refused(options["chat"])
    assert not (tmp_path / "run").exists()


def test_a_stored_run_of_both_stages_opens_and_resumes(tmp_path):
    """It was stopped after two steps of tuning, and `expected.json` holds the result of an unbroken run."""
    stored = shutil.copytree(Path(__file__).parents[1] / "formats/1-with-chat", tmp_path / "stored")
    expected = json.loads((stored / "expected.json").read_text())
    assert overnight.inspect(stored / "cache")["first_conversation"]["text"].endswith(
        "«By the river.<|im_end|>»"
    )
    result = overnight.resume(stored / "run", settings={"data.sources": str(stored / "cache")})
    assert result.valid_loss == pytest.approx(expected["valid_loss"], rel=1e-4) and result.conversations == 12
    assert overnight.load(result.base_run).score("A fox.").loss == pytest.approx(
        expected["base_loss"], rel=1e-4
    )
