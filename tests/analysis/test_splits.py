import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from support import Recorder, stories, tiny_settings, write_jsonl
from typer.testing import CliRunner

import overnight
from overnight import OvernightError
from overnight.analysis.splits import find_splits
from overnight.cli import app
from overnight.data.cache import TokenCache
from overnight.data.loader.stream import SequenceStream
from overnight.run import Run
from overnight.training.checkpoints import read_train_state, saved_checkpoints

SMALL_GROUPS = {"data__shard_tokens": 1500, "analysis__tokens": 2560}


@pytest.fixture
def places(monkeypatch):
    """Collects the place in the cache of every token that is read."""
    collected, read = [], SequenceStream.read

    def noting(stream, first, count):
        rows = read(stream, first, count)
        collected.extend((stream.positions(first, count)[:, None] + np.arange(rows.shape[1])).flat)
        return rows

    monkeypatch.setattr(SequenceStream, "read", noting)
    return collected


def splits_of(path, tokens, cache=None, reporter=None):
    run = Run(path)
    last = read_train_state(list(saved_checkpoints(run).values())[-1])
    return find_splits(run, last, tokens, cache, reporter or Recorder())


def read_all(split):
    return np.array([split.batch(index) for index in range(split.batches)])


# A group is 93.75 sequences and a step 8: these end just before, just after and far from a group's edge.
@pytest.mark.parametrize("steps", [11, 12, 30])
def test_no_unseen_token_was_in_a_training_batch(corpus, tmp_path, places, steps):
    overnight.train(corpus, steps=steps, out=tmp_path, settings=tiny_settings(**SMALL_GROUPS))
    trained = places[len(places) // (steps + 1) :]  # The first batch is also read for the dry run.
    seen, unseen = splits_of(tmp_path, 2560)
    assert (seen.batches, unseen.batches, unseen.source) == (10, 10, "training")
    places.clear()
    read_all(seen)
    assert places == trained[: len(places)]
    places.clear()
    read_all(unseen)
    assert len(set(places)) >= 2560 and not set(places) & set(trained)
    assert min(places) // 3000 == -(-steps * 256 // 3000)


def test_batches_skipped_after_a_divergence_are_neither_seen_nor_unseen(
    corpus, tmp_path, places, around_steps
):
    batches = []

    def diverging_once(step, number, inputs):
        batches.append(inputs.numpy())
        loss, norm = step()
        return loss * (torch.nan if number == 6 else 1), norm

    settings = tiny_settings(**SMALL_GROUPS | {"analysis__tokens": 9000}, training__checkpoint_every=4)
    with around_steps(diverging_once):
        overnight.train(corpus, steps=11, out=tmp_path, settings=settings)
    trained, kept = set(places), batches[:4] + batches[-7:]
    assert len(batches) > 11
    seen, unseen = splits_of(tmp_path, 2560)
    assert np.array_equal(read_all(seen)[..., :-1], kept[:10])
    places.clear()
    read_all(unseen)
    assert not set(places) & trained


@pytest.mark.parametrize(("steps", "limit"), [({"steps": 20}, None), ({"epochs": 2}, 2000)])
def test_a_cache_that_is_too_small_gets_a_prepare_command_that_serves(corpus, tmp_path, places, steps, limit):
    run = tmp_path / "my run"
    settings = tiny_settings(data__shard_tokens=1500, analysis__tokens=0, data__train_tokens=limit)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OVERNIGHT_HOME", str(tmp_path / "home"))  # Where no larger cache lies ready.
        overnight.train(corpus, out=run, settings=settings, **steps)
    trained = set(places)
    with pytest.raises(OvernightError, match=r"the unseen split needs 3\.07k") as refusal:
        overnight.analyze(run, tokens=3072)
    assert not Run(run).analysis_path.exists()
    command = shlex.split(refusal.value.remedy.splitlines()[-1])
    assert command[:2] == ["overnight", "prepare"] and CliRunner().invoke(app, command[1:]).exit_code == 0
    _, unseen = splits_of(run, 3072, Path(command[command.index("--out") + 1]))
    places.clear()
    assert read_all(unseen).shape == (12, 8, 33) and unseen.source == "training"
    assert not set(places) & trained


def test_a_cache_of_other_text_is_refused(trained_run, tmp_path):
    other = overnight.prepare(write_jsonl(tmp_path / "other.jsonl", stories(450, seed=1)))
    with pytest.raises(OvernightError, match="does not begin with the text"):
        overnight.analyze(trained_run, cache=other.cache)


def test_a_run_that_read_all_its_text_is_told_that_only_validation_text_is_unseen(trained_run):
    said, cache = Recorder(), TokenCache.open(Run(trained_run).plan.text.cache)
    seen, unseen = splits_of(trained_run, 10**9, reporter=said)
    assert "only validation text is unseen" in said.warnings[0] and "not of 1,000,000,000" in said.warnings[1]
    assert unseen.source == "held-out"
    assert seen.batches == unseen.batches == pytest.approx(cache.valid_tokens / 256, abs=1)
    tokenizer = cache.tokenizer
    held_out = "".join(each + tokenizer.decode([tokenizer.eot_id]) for each in cache.validation_documents())
    rows = read_all(unseen).reshape(-1, 33)
    assert all(tokenizer.decode(row).strip("\ufffd") in held_out for row in rows)
    assert len(np.unique(rows, axis=0)) == len(rows)


def test_with_too_little_validation_text_only_the_seen_split_is_measured(corpus, tmp_path):
    valid = write_jsonl(tmp_path / "valid.jsonl", stories(1, seed=5))
    overnight.train(corpus, valid=valid, steps=4, out=tmp_path / "run", settings=tiny_settings())
    said = Recorder()
    analysis = overnight.analyze(tmp_path / "run", tokens=512, reporter=said)
    assert [row.stretch for row in analysis.measurements] == ["seen"]
    assert "only the seen split" in said.warnings[-1]
