import subprocess
import sys

import pytest
import support
from support import tiny_settings

import overnight
from overnight import OvernightError
from overnight.config import load_settings
from overnight.planning.facts import CorpusStats, Facts
from overnight.planning.forecast import forecast
from overnight.planning.hardware import GPUS, MACS, gpu_named
from overnight.planning.speed import Machine
from overnight.run import Run

REFERENCE = {"config": "110m", "recipe": "classic", "gpu": "rtx4090", "price": 0.459}


def test_half_a_million_pages_for_a_7b_model():
    flags = "--parameters 7B --pages 500000 --epochs 3 --tokens-per-second 5000 --price 40.9"
    text = support.overnight("plan", *flags.split()).stdout
    for figure in ("Tokens    1B", "55.6 hours", "$2,272", "500 words per page", "FSDP", "alignment"):
        assert figure in text
    for line in text.partition("\n\n")[0].splitlines():
        assert line.rpartition("[")[2].startswith(("given", "estimated"))


def test_the_reference_run():
    plan = overnight.plan(time="470m", **REFERENCE)
    assert plan.tokens == pytest.approx(3.64e9, rel=0.1)
    assert plan.cost == pytest.approx(3.99, rel=0.05)
    assert plan.hours_by_stage["training"] == pytest.approx(470 / 60)
    assert list(plan.hours_by_stage) == ["training", "boot", "set_up", "copying"]
    assert plan.cost == pytest.approx(plan.hours * 0.459)


def test_memory_is_near_the_14_5_gb_of_the_reference_run():
    plan = overnight.plan(time="470m", settings={"training.micro_batch": 24}, **REFERENCE)
    assert plan.memory_bytes == pytest.approx(14.5e9, rel=0.15)


def test_time_tokens_and_dollars_are_three_views_of_one_plan():
    timed = overnight.plan(time="470m", **REFERENCE)
    assert overnight.plan(tokens=timed.tokens, **REFERENCE).hours == pytest.approx(timed.hours, rel=0.01)
    capped = overnight.plan(cost=5, **REFERENCE)
    assert capped.cost - capped.reserve == pytest.approx(capped.hours * 0.459)
    again = overnight.plan(time=3600 * capped.hours_by_stage["training"], **REFERENCE)
    assert again.tokens == pytest.approx(capped.tokens, rel=0.005)


@pytest.mark.parametrize("cost", [0.5, 4, 100, 5000])
def test_no_gpu_is_planned_past_the_cost(cost):
    plan = overnight.plan("fineweb-edu", cost=cost)
    assert 0.9 * cost < plan.cost <= cost * 1.000001
    assert plan.comparison and all(row.cost <= cost * 1.000001 for row in plan.comparison)
    assert 1 <= plan.download_files <= 14 and plan.disk_bytes > plan.download_bytes


def test_a_large_model_runs_at_the_stated_mfu_less_its_recomputation():
    plan = overnight.plan(parameters="7B", tokens="100B", gpu="H100", gpus=8)
    flops = 6 * 7e9 + 12 * plan.layers * plan.width * plan.context
    assert plan.tokens_per_second == pytest.approx(0.75 * 8 * 0.4 * 989e12 / flops, rel=0.02)
    assert (plan.tokens, plan.price) == (100 * 10**9, 8 * gpu_named("h100").price)


@pytest.mark.parametrize("text", [{"tokens": "40M"}, {"words": "30M"}, {"pages": "60,000"}])
def test_text_in_any_unit(text):
    plan = overnight.plan(parameters="135M", epochs=2, tokens_per_second="10k", **text)
    assert (plan.tokens, plan.cost) == (80_000_000, None)
    assert plan.hours == pytest.approx(8000 / 3600)


def test_it_chooses_what_train_chooses(corpus, tmp_path):
    settings = {"data.vocab_size": 300, "training.valid_bytes": 2000}
    plan = overnight.plan(corpus, tokens=8000, settings=settings)
    result = overnight.train(corpus, tokens=8000, settings=settings, out=tmp_path / "run")
    assert (plan.parameters, plan.tokens) == (result.parameters, result.tokens)
    assert plan.context == Run(result.run).settings.model.context


def test_measuring_this_machine(corpus):
    plan = overnight.plan(corpus, time="5m", measure=True, price=1.2, settings=tiny_settings())
    assert "measured" in plan.basis["speed"] and list(plan.hours_by_stage) == ["training"]
    assert plan.cost == pytest.approx(0.1)


def test_local_text_is_prepared_in_whole_groups_however_short_the_run(corpus):
    def plan(steps, shard_tokens):
        return overnight.plan(corpus, steps=steps, settings=tiny_settings(data__shard_tokens=shard_tokens))

    assert plan(1, 2**20).disk_bytes == plan(8, 2**20).disk_bytes > plan(1, 1024).disk_bytes


@pytest.mark.parametrize("pace", [0.9, 1.0, 1.2])
def test_the_vocabulary_is_planned_for_the_time_that_loading_leaves(pace):
    facts = Facts(load_settings(None, {"budget.time": "30s"}), CorpusStats(85e6))
    assert forecast(facts, Machine("cpu", 245e9 / pace, pace)).plan.config.model.vocab_size == 16_384


def test_which_way_of_continuing_fits_which_gpu():
    ways = {way.method: way for way in overnight.plan(parameters="7B", tokens="1B").continuing}
    assert "H100" not in ways["full"].fits and "H100" in ways["FSDP"].fits
    assert "RTX 4090" in ways["LoRA"].fits and "T4" not in ways["LoRA"].fits
    assert "T4" in ways["LoRA, 8-bit base"].fits
    assert ways["full, 8-bit optimizer"].memory_bytes < 0.75 * ways["full"].memory_bytes


def test_it_needs_neither_torch_nor_the_network():
    code = (
        "import sys, overnight\n"
        "def refuse(event, _): assert event not in ('socket.connect', 'socket.getaddrinfo'), event\n"
        "sys.addaudithook(refuse)\n"
        "for source in (None, 'fineweb-edu', 'c4', 'shakespeare'): overnight.plan(source, cost=4)\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_mac_is_not_rented_and_no_gpu_has_been_measured():
    plan = overnight.plan(time="8h", gpu="Apple M2 Pro")
    assert (plan.cost, list(plan.hours_by_stage)) == (None, ["training"]) and plan.memory_bytes < 11e9
    assert "quoted" in plan.basis["speed"] and "no GPU has yet been measured" in plan.basis["speed"]


def test_a_long_budget_gets_a_model_that_fits_each_gpu():
    plan = overnight.plan(time="400h", gpu="4090")
    assert plan.memory_bytes and "larger model than fits" in plan.basis["parameters"]
    assert all(row.fits for row in plan.comparison)


def test_gpus_as_people_type_them():
    for typed in ("rtx4090", "4090", "RTX_4090", "NVIDIA GeForce RTX 4090"):
        assert gpu_named(typed).name == "RTX 4090"
    assert [gpu_named(typed).gigabytes for typed in ("a100", "a100-80gb", "A100 SXM4 80GB")] == [40, 80, 80]
    assert all(gpu_named(gpu.name) == gpu for gpu in GPUS + MACS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs a budget"),
        ({"epochs": 2}, "needs text"),
        ({"words": 10**6, "pages": 10}, "--words and --pages each"),
        ({"cost": 4, "gpu": "rtx490"}, "Did you mean rtx4090"),
        ({"cost": 4, "tokens_per_second": 5000}, "Add --price"),
        ({"cost": 4, "gpu": "RTX 4070 Ti"}, "is not known"),
        ({"time": "1h", "gpu": "m2", "gpus": 2}, "has one GPU"),
        ({"cost": 0.05, "gpu": "h100"}, "does not cover"),
        ({"cost": 4, "time": "20m"}, "also covers a rental's boot"),
        ({"cost": 4, "steps": 10}, "only --cost and --time combine"),
        ({"cost": 4, "lora": 16}, "--lora needs --from"),
        ({"cost": 4, "base": "./nowhere"}, "does not exist"),
        ({"cost": 4, "base": "./nowhere", "parameters": "7B"}, "each give the model's size"),
        ({"cost": 4, "sweep": "nowhere"}, "does not exist"),
        ({"cost": 4, "gpus": "0"}, "--gpus cannot be"),
        ({"time": "1h", "tokens_per_second": "nan"}, "--tokens-per-second cannot be"),
        ({"time": "1h", "measure": True, "gpu": "h100"}, "no other speed"),
        ({"parameters": "7"}, "such as 135M or 7B"),
        ({"parameters": "7B", "config": "110m"}, "each give its size"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(OvernightError, match=message):
        overnight.plan(**options)


def test_several_gpus_lose_time_in_exchange_and_more_without_nvlink():
    def speed_up(gpu):
        def hours(tokens, count):
            options = {
                "config": "110m",
                "gpu": gpu,
                "gpus": count,
                "settings": {"training.batch_tokens": 2**19},
            }
            return overnight.plan(tokens=tokens, **options).hours_by_stage["training"]

        return (hours("4B", 1) - hours("2B", 1)) / (hours("4B", 8) - hours("2B", 8))

    assert 2 < speed_up("H100 PCIe") < 0.9 * speed_up("H100") < 0.9 * 8
