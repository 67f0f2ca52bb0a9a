"""`--chat`: pretraining and tuning, in one run folder and one budget."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from conversation_support import write_faq
from data_support import refusal, write
from safetensors.torch import load_file
from support import Recorder, metrics, tiny_settings

import overnight
from overnight.launch.vast import shortlist
from overnight.run import Run
from overnight.setup import from_pretrained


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
    assert not Run(tmp_path / "run").finished
    assert overnight.resume(tmp_path / "run").base_run == str(tmp_path / "run" / "pretrained")
    weights = [load_file(Run(run).model_path) for run in (whole.run, tmp_path / "run")]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_a_failure_while_the_files_move_loses_nothing(corpus, options, tmp_path, monkeypatch):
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
