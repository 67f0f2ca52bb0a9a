import json
import math
import shutil

import pytest
import torch
import yaml
from safetensors.torch import load_file
from support import Recorder, metrics, stories, tiny_flags, tiny_settings, write_jsonl
from support import overnight as command

import overnight
from overnight.data.tokenizer import Tokenizer
from overnight.models.gpt import Block
from overnight.run import Run
from overnight.training.losses import CrossEntropy


def train(corpus, out, reporter=None, options=None, **changes):
    options = options or {"steps": 20}
    return overnight.train(corpus, out=out, settings=tiny_settings(**changes), reporter=reporter, **options)


def test_a_run_learns_and_records_itself(trained_run):
    rows = metrics(trained_run)
    assert [row["step"] for row in rows] == list(range(1, 151))
    assert rows[0]["loss"] == pytest.approx(math.log(300), abs=0.05)
    assert rows[-1]["valid_loss"] < 1
    assert rows[-1]["learning_rate"] == pytest.approx(0.05 * max(row["learning_rate"] for row in rows))
    evaluations = [row for row in rows if "valid_loss" in row]
    assert [row["step"] for row in evaluations] == [1, 75, 150]
    assert all(
        {"valid_bits_per_byte", "tokens_per_second", "mfu", "sample"} <= set(row) for row in evaluations
    )


def test_the_frozen_settings_repeat_the_run(corpus, tmp_path):
    overnight.train(corpus, steps=10, out=tmp_path / "first")
    frozen = yaml.safe_load((tmp_path / "first/config.yaml").read_text())
    assert {"layers", "width", "heads", "context"} <= set(frozen["model"])
    assert {"batch_tokens", "learning_rate"} <= set(frozen["training"])
    overnight.train(config=tmp_path / "first/config.yaml", out=tmp_path / "again")
    assert (tmp_path / "first/model.safetensors").read_bytes() == (
        tmp_path / "again/model.safetensors"
    ).read_bytes()


def test_a_run_inside_its_source_folder_is_not_read_as_text(tmp_path):
    for number, story in enumerate(stories(30)):
        (tmp_path / f"{number}.txt").write_text(story, encoding="utf-8")
    result = train(tmp_path, tmp_path / "runs/first", options={"steps": 1})
    assert overnight.inspect(result.run)["documents"] == 30


def test_the_seed_changes_the_run(corpus, tmp_path):
    assert len({train(corpus, tmp_path / str(seed), training__seed=seed).valid_loss for seed in (0, 1)}) == 2


@pytest.mark.parametrize("recipe", ["portable", "classic"])
def test_the_micro_batch_changes_only_rounding(corpus, tmp_path, recipe):
    losses = [
        train(
            corpus, tmp_path / str(n), recipe=recipe, training__micro_batch=n, training__dropout=0.1
        ).valid_loss
        for n in (8, 3)
    ]
    assert losses[0] == pytest.approx(losses[1], abs=1e-3)


@pytest.mark.parametrize("recipe", ["portable", "classic"])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_another_precision_rounds_otherwise_and_learns_the_same(corpus, tmp_path, recipe, precision):
    plain = train(corpus, tmp_path / "plain", recipe=recipe)
    other = train(corpus, tmp_path / "other", recipe=recipe, training__precision=precision)
    assert 0 < abs(other.valid_loss - plain.valid_loss) < 0.1
    norms = [metrics(result.run)[0]["grad_norm"] for result in (plain, other)]
    assert norms[0] == pytest.approx(norms[1], rel=0.05)


def test_the_activation_checkpointing_setting_reaches_the_blocks(corpus, tmp_path, monkeypatch):
    calls, forward = [], Block.forward
    monkeypatch.setattr(
        Block, "forward", lambda block, *given: calls.append(block.training) or forward(block, *given)
    )
    train(corpus, tmp_path / "run", options={"steps": 1}, training__activation_checkpointing=True)
    assert sum(calls) == 2 * 2


@pytest.mark.parametrize(
    ("every", "steps"), [(7, [1, 7, 14, 20]), ("1h", [1, 20]), ("0.001s", list(range(1, 21)))]
)
def test_evaluations_come_as_often_as_asked(corpus, tmp_path, every, steps):
    told = Recorder()
    result = train(corpus, tmp_path / "run", told, training__eval_every=every)
    assert [row["step"] for row in metrics(result.run) if "valid_loss" in row] == steps
    assert sum("validation loss" in line for line in told.infos) == len(steps) - 1, "the result has the last"


def test_without_validation_text_it_trains_extends_and_samples(corpus, tmp_path):
    result = train(corpus, tmp_path / "run", data__valid_size=0)
    result = overnight.resume(result.run, steps=30)
    assert (result.steps, result.valid_loss, result.valid_bits_per_byte, result.valid_bytes) == (
        30,
        None,
        None,
        0,
    )
    assert result.sample and not any("valid_loss" in row for row in metrics(result.run))


def test_the_scores_during_a_run_are_fair_to_every_part_of_the_validation_text(corpus, tmp_path):
    easy, hard = stories(100, seed=1), [story[::-1] for story in stories(40, seed=2)]
    valid = write_jsonl(tmp_path / "valid.jsonl", easy + hard)
    result = train(corpus, tmp_path / "run", data__valid=str(valid), training__valid_bytes=None)
    assert 0 < abs(metrics(result.run)[-1]["valid_bits_per_byte"] / result.valid_bits_per_byte - 1) < 0.03


def test_budgets_in_tokens_epochs_and_tokens_a_parameter(corpus, tmp_path):
    text = overnight.prepare(corpus, settings={"data.vocab_size": 300}).train_tokens
    assert train(corpus, tmp_path / "a", options={"tokens": "2k"}).tokens == 7 * 256
    assert train(corpus, tmp_path / "b", options={"epochs": 0.1}).steps == text // 10 // 256
    result = train(corpus, tmp_path / "c", options={"steps": None}, training__tokens_per_parameter=0.1)
    assert result.steps == result.parameters // 10 // 256


@pytest.mark.slow
def test_a_time_budget_ends_with_the_rate_decayed(corpus, tmp_path):
    result = train(corpus, tmp_path / "run", options={"time": "6s"})
    rows = metrics(result.run)
    assert rows[-1]["progress"] == 1
    assert rows[-1]["learning_rate"] == pytest.approx(0.05 * max(row["learning_rate"] for row in rows))
    assert 0 < result.train_seconds < result.seconds


def test_the_final_score_covers_the_same_bytes_whatever_the_tokenizer(corpus, tmp_path):
    by_pieces = train(corpus, tmp_path / "bpe")
    by_characters = train(corpus, tmp_path / "char", data__vocab_size=None, data__tokenizer="char")
    assert by_pieces.valid_bytes == by_characters.valid_bytes == 2000


def test_the_final_score_is_the_saved_models(tmp_path):
    train_text, valid = tmp_path / "train.txt", tmp_path / "valid.txt"
    train_text.write_text("\n".join(stories(50)), encoding="utf-8")
    valid.write_text(stories(1, seed=9)[0], encoding="utf-8")
    result = train(train_text, tmp_path / "run", data__valid=str(valid))
    score = overnight.load(result.run).score(valid.read_text(encoding="utf-8"))
    assert (score.loss, score.bytes) == (pytest.approx(result.valid_loss, rel=1e-5), result.valid_bytes)


class Waits(torch.overrides.TorchFunctionMode):
    """Notes each call that would make the host wait for a GPU."""

    NAMES = frozenset(
        {"item", "tolist", "cpu", "numpy", "nonzero", "unique", "__bool__", "__float__", "__int__"}
    )

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        self.calls.append(function.__name__)
        return function(*arguments, **(keywords or {}))


@pytest.mark.parametrize("recipe", ["portable", "classic"])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_step_reads_no_value_from_the_device(corpus, tmp_path, around_steps, recipe, precision):
    waits = Waits()

    def watched(step, *_):
        with waits:
            return step()

    with around_steps(watched):
        train(corpus, tmp_path / "run", options={"steps": 2}, recipe=recipe, training__precision=precision)
    assert "_fused_adamw_" in waits.calls and not Waits.NAMES & set(waits.calls)


@pytest.mark.slow
def test_without_a_compiler_it_warns_once_and_trains(corpus, tmp_path):
    environment = {"CXX": str(tmp_path / "absent"), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "inductor")}
    flags = tiny_flags(training__compile=True)
    done = command(
        "train", corpus, "--steps", 3, "--out", tmp_path / "run", "--json", *flags, env=environment
    )
    assert json.loads(done.stdout)["steps"] == 3
    assert len([line for line in done.stderr.splitlines() if "C++ compiler" in line]) == 1
    assert "not compiled" in done.stderr


def poison(monkeypatch, should_fail):
    """Make the loss of some calls, counted from 1, not a number."""
    loss, calls = CrossEntropy.__call__, iter(range(1, 10**6))
    monkeypatch.setattr(
        CrossEntropy, "__call__", lambda *given: loss(*given) * (torch.nan if should_fail(next(calls)) else 1)
    )


def test_a_loss_that_is_not_finite_goes_back_and_skips_those_batches(corpus, tmp_path, monkeypatch):
    poison(monkeypatch, lambda call: call == 14)
    told = Recorder()
    result = train(corpus, tmp_path / "run", told, {"steps": 40}, training__checkpoint_every=10)
    assert any("going back to step 10" in warning for warning in told.warnings)
    assert [row["step"] for row in metrics(result.run)] == list(range(1, 41))
    state = json.loads((tmp_path / "run/checkpoints/step-40/state.json").read_text())
    assert state["position"]["sequence"] == (40 + 10) * 8
    assert math.isfinite(result.valid_loss)


def test_the_third_time_it_stops_and_good_weights_remain(corpus, tmp_path, monkeypatch):
    poison(monkeypatch, lambda call: call > 13)
    with pytest.raises(overnight.OvernightError, match=r"lower training\.learning_rate"):
        train(corpus, tmp_path / "run", options={"steps": 40}, training__checkpoint_every=10)
    assert all(tensor.isfinite().all() for tensor in load_file(tmp_path / "run/model.safetensors").values())
    assert [path.name for path in (tmp_path / "run/checkpoints").iterdir()] == ["step-10"]


def test_out_of_memory_halves_the_micro_batch_and_goes_on(corpus, tmp_path, monkeypatch):
    expected, forward, told = train(corpus, tmp_path / "roomy"), Block.forward, Recorder()

    def cramped(block, inputs, *rest):
        torch.empty(2**60 if block.training and len(inputs) > 2 else 1, dtype=torch.uint8)
        return forward(block, inputs, *rest)

    monkeypatch.setattr(Block, "forward", cramped)
    assert train(corpus, tmp_path / "cramped", told).valid_loss == pytest.approx(
        expected.valid_loss, abs=1e-3
    )
    assert [warning[-2] for warning in told.warnings] == ["4", "2"]


def test_a_prepared_cache_fixes_the_tokenizer_even_under_a_preset(corpus, tmp_path):
    cache = overnight.prepare(corpus, tokenizer="char", out=tmp_path / "cache")
    result = train(
        cache.cache, tmp_path / "run", options={"steps": 2, "config": "20m"}, data__vocab_size=None
    )
    assert overnight.inspect(result.run)["vocab_size"] == cache.vocab_size


def test_prepare_takes_a_recipe_only_for_a_model(corpus):
    with pytest.raises(overnight.OvernightError, match="--recipe"):
        overnight.prepare(corpus, recipe="classic")


def test_a_cache_that_holds_too_little_of_its_sources_is_refused(tmp_path):
    corpus = write_jsonl(tmp_path / "many.jsonl", stories(600))
    settings = {"data.vocab_size": 300, "data.shard_tokens": 2048}
    cache = overnight.prepare(corpus, tokens=3000, out=tmp_path / "cache", settings=settings)
    with pytest.raises(overnight.OvernightError, match="--tokens 25600"):
        train(cache.cache, tmp_path / "run", options={"steps": 100})


def test_a_run_from_scratch_mixes_in_a_second_source_by_weight(corpus, tmp_path, around_steps):
    other, rows = write_jsonl(tmp_path / "other.jsonl", [each.upper() for each in stories(40)]), []
    with around_steps(lambda step, _, inputs: rows.extend(inputs.tolist()) or step()):
        result = train(corpus, tmp_path / "run", training__replay=str(other), training__replay_share=0.3)
    decode = Tokenizer.load(tmp_path / "run/tokenizer.json").backend.decode
    assert sum(decode(row).isupper() for row in rows) == 0.3 * len(rows)
    assert result.general_bits_per_byte > 0
    shutil.rmtree(Run(result.run).texts[1].cache)
    assert overnight.resume(result.run, steps=40).general_bits_per_byte < result.general_bits_per_byte
