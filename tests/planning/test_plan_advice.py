import json
import shlex
import shutil
import subprocess
import sys

import pytest
import support
from report_support import made_up_sweep
from support import Recorder, stories, tiny_settings, write_jsonl

import overnight
from overnight import OvernightError
from overnight.config import Budget, load_settings
from overnight.planning import fine_tuning
from overnight.planning.choices import resolve
from overnight.planning.facts import CorpusStats
from overnight.planning.hardware import gpu_named
from overnight.planning.speed import Machine
from overnight.run import Run
from overnight.training.state import TrainState

QUICK = {"tokens_per_second": "100k"}


@pytest.fixture(autouse=True)
def _few_gpus(monkeypatch):
    monkeypatch.setattr("overnight.planning.costs.GPUS", list(map(gpu_named, ("h100", "4090"))))


@pytest.mark.parametrize(
    ("options", "quoted"),
    [
        ({"config": "110m", "recipe": "classic", "tokens": "3.64B"}, 0.956),
        ({"settings": {"model.layers": 12, "model.width": 768}, "tokens": "1.24B"}, 0.9),
    ],
)
def test_the_range_holds_the_published_runs(options, quoted):
    plan = overnight.plan("fineweb-edu", **options)
    low, high = plan.expected_bits_per_byte
    assert low < quoted < high < 1.15 * low
    assert "other trainers' quoted" in plan.basis["quality"] and "about like GPT-2" in plan.comparable_to


def test_more_money_promises_more_and_less_surely():
    near, far = overnight.plan(cost=4), overnight.plan(cost=1000)
    (low, high), (far_low, far_high) = near.expected_bits_per_byte, far.expected_bits_per_byte
    assert far_high < low and far_high - far_low > high - low
    assert "extrapolated" in far.basis["quality"] and "extrapolated" not in near.basis["quality"]


@pytest.mark.parametrize(
    "options",
    [
        {"sources": "shakespeare", "cost": 4},
        {"pages": 500_000, "parameters": "135M"},
        {"tokens": "100M", "parameters": "7B"},
        {"tokens": "10k"},
    ],
)
def test_without_a_basis_no_quality_is_given(options):
    plan = overnight.plan(**options)
    assert plan.expected_bits_per_byte is None and plan.comparable_to is None and plan.basis["quality"]


def test_a_sweep_predicts_its_own_text_only(trained_run, corpus, tmp_path):
    sweep = made_up_sweep(trained_run, tmp_path / "sweep", (16, 32, 64), (20, 40, 80), 1)
    options = {"sweep": sweep, "settings": tiny_settings(), **QUICK}
    plan = overnight.plan(corpus, steps=160, **options)
    low, high = plan.expected_bits_per_byte
    assert low < 1 + 20 / plan.parameters**0.3 + 30 / plan.tokens**0.3 < high < 1.2 * low
    repeating = overnight.plan(corpus, epochs=30, **options)
    assert repeating.expected_bits_per_byte is None and "repeats the text" in repeating.basis["quality"]
    for other in (write_jsonl(tmp_path / "other.jsonl", stories(400, seed=1)), None):
        with pytest.raises(OvernightError, match="a sweep of another text"):
            overnight.plan(other, steps=160, **options)


def test_a_cost_with_a_time_takes_more_gpus_and_keeps_inside_both():
    slow, quick = overnight.plan(cost=100), overnight.plan(cost=100, time="8h")
    assert slow.hours > 24 and slow.machine.startswith("1 x") and not quick.machine.startswith("1 x")
    assert all(row.hours <= 8.001 and row.cost <= 100 for row in [quick, *quick.comparison])
    one = overnight.plan(cost=100, time="8h", gpus=1)
    assert quick.tokens * quick.parameters > one.tokens * one.parameters and one.cost < 50


@pytest.mark.parametrize(("time", "seconds", "stored"), [("1h", 3600, "3600s"), ("3h", 7200, None)])
def test_at_a_price_the_nearer_of_cost_and_time_ends_the_run(time, seconds, stored):
    settings = load_settings(None, {"budget.cost": 4, "budget.time": time, "price": 2})
    written = settings.model_dump(mode="json")
    assert settings.budget.time == seconds and written["budget"]["time"] == stored
    assert load_settings(None, written).budget == settings.budget


def test_more_time_for_the_same_dollars_extends_a_finished_run_and_idle_dollars_do_not():
    state = TrainState(Budget(cost=4, time=100), step=50, progress=1)
    assert state.under(Budget(cost=4, time=200)).extended
    assert not state.under(Budget(cost=8, time=100)).extended


def test_a_short_text_is_told_what_is_enough():
    plan = overnight.plan("shakespeare", cost=20)
    assert plan.epochs == plan.tokens / plan.text_tokens == pytest.approx(plan.enough.epochs, rel=0.01)
    assert (plan.cost, plan.hours, plan.basis["cost"]) == (plan.enough.cost, plan.enough.hours, "estimated")
    assert max(row.hours for row in plan.comparison) < 2
    enough = overnight.plan("shakespeare", epochs=plan.enough.epochs)
    assert (enough.tokens, enough.cost, enough.enough) == (plan.enough.tokens, plan.enough.cost, None)
    assert enough.cost < 1 and overnight.plan("fineweb-edu", cost=20).enough is None


@pytest.mark.parametrize(
    ("text_bytes", "tokens", "gpu", "expected"),
    [
        (1e6, 1e5, "4090", None),
        (1e9, 1e5, "4090", None),
        (4.9e6, 2e7, "4090", ("HuggingFaceTB/SmolLM2-135M", None)),
        (5.1e6, 2e7, "4090", ("HuggingFaceTB/SmolLM2-135M", None)),
        (1e6, 2e7, "4090", ("HuggingFaceTB/SmolLM2-135M", None)),
        (1e6, 1e12, None, ("HuggingFaceTB/SmolLM2-135M", None)),
        (1e6, 1e12, "4060", ("HuggingFaceTB/SmolLM2-1.7B", 16)),
        (1e6, 1e12, "h100", ("Qwen/Qwen2.5-7B", 16)),
    ],
)
def test_the_advised_base_fits_the_machine_and_the_budget(text_bytes, tokens, gpu, expected):
    settings = load_settings(None, {"data.sources": "text", "budget.tokens": int(tokens)})
    config = resolve(settings, CorpusStats(text_bytes), Machine()).config
    advice = fine_tuning.advise_fine_tuning(config, text_bytes, tokens, gpu and gpu_named(gpu).hardware(1))
    assert (advice and (advice.base, advice.lora)) == expected


def test_plan_train_and_the_report_give_one_command_and_it_runs(trained_run, corpus, tmp_path, monkeypatch):
    stand_in = fine_tuning.OpenModel(str(trained_run), 30_000, 2, 32, 2, 2, 300, 32)
    monkeypatch.setattr(fine_tuning, "OPEN_MODELS", [stand_in])
    text = shutil.copy(corpus, tmp_path / "my text's.jsonl")
    options, said = {"steps": 60, "settings": tiny_settings(), "text_field": "text"}, Recorder()
    planned = overnight.plan(text, **options, **QUICK).fine_tune
    overnight.train(text, out=tmp_path / "run", reporter=said, **options)
    (finding,) = (
        each for each in overnight.write_report(tmp_path / "run").findings if each.kind == "little text"
    )
    command = finding.advice.removeprefix("Try it: ")
    assert command in "".join(said.infos)
    assert shlex.split(command)[:-1] == shlex.split(planned.command)[:-1]
    support.overnight(*shlex.split(command)[1:], "--out", tmp_path / "tuned")
    tuned = Run(tmp_path / "tuned")
    assert tuned.finished and tuned.settings.base == str(trained_run)
    assert overnight.plan(text, base=trained_run, steps=60, **QUICK).fine_tune is None


def test_a_base_is_planned_without_torch_or_its_weights(trained_run, corpus, tmp_path):
    sizes = {"num_hidden_layers": 30, "hidden_size": 576, "intermediate_size": 1536, "vocab_size": 49_152}
    sizes |= {"num_attention_heads": 9, "num_key_value_heads": 3, "tie_word_embeddings": True}
    (tmp_path / "config.json").write_text(json.dumps(sizes | {"model_type": "llama"}))
    shutil.copy(trained_run / "tokenizer.json", tmp_path)
    full, lora = (overnight.plan(corpus, base=tmp_path, lora=rank, epochs=2) for rank in (None, 16))
    assert full.parameters == pytest.approx(134_515_008, rel=0.001)  # SmolLM2-135M has these sizes.
    assert lora.disk_bytes < full.disk_bytes / 10 and full.epochs == pytest.approx(2, rel=0.1)
    assert overnight.plan(base=trained_run, cost=8).parameters == Run(trained_run).plan.parameters
    code = (
        "import sys, overnight; overnight.plan(base=sys.argv[1], steps=9); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)


def test_a_quick_model_is_planned_for_the_text_that_its_reserves_cover():
    """Its downloads would cost more than its hours, so both have to shrink together."""
    shape = {"model.layers": 2, "model.width": 64}
    for cost in (2, 3, 6):
        planned = overnight.plan(cost=cost, gpu="4090", settings=shape)
        assert 0.004 * planned.download_bytes / 1e9 < planned.reserve < cost


def test_a_given_limit_on_epochs_is_what_the_text_can_use(corpus):
    plan = overnight.plan(corpus, cost=4, settings={"training.max_epochs": 200})
    assert (plan.enough.epochs, plan.enough.train_stops) == (200, True)
    assert "--epochs 200" in plan.best.command and "max_epochs" not in plan.best.command
