import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from overnight.config import ModelConfig, Settings, load_settings
from overnight.errors import OvernightError
from overnight.planning.choices import resolve
from overnight.planning.facts import CorpusStats
from overnight.planning.hardware import Hardware, recognise_gpu
from overnight.planning.layout import choose_layout, peak_memory
from overnight.planning.memory import MemoryEstimate, Method, ModelSize
from overnight.planning.speed import Machine
from overnight.run.records import BaseRecord

WEB = CorpusStats(4e10)
LAPTOP, RTX_4090 = Machine("cpu", 3e11), Machine("cuda", 1.6e14)


def chosen(text=WEB, machine=LAPTOP, config=None, **settings):
    settings = load_settings(config, {key.replace("__", "."): value for key, value in settings.items()})
    return resolve(settings, text, machine, settings.budget.time or 0)


def test_more_time_buys_a_larger_model_vocabulary_and_batch():
    choices = [chosen(budget__time=time) for time in ("20s", "15m", "8h")]
    assert choices[0].config.model.vocab_size < choices[1].config.model.vocab_size
    for size in (lambda c: c.config.model.block_matrix_parameters, lambda c: c.config.training.batch_tokens):
        assert size(choices[0]) < size(choices[1]) < size(choices[2])
    assert [choice.config.training.compile for choice in choices] == [False, False, True]


def test_the_techniques_are_for_short_time_budgets_without_a_gpu():
    def techniques(*arguments, **settings):
        training = chosen(*arguments, **settings).config.training
        return bool(training.bigram_tokens), bool(training.softmax_samples)

    assert techniques(budget__time="1m") == (True, True)
    assert techniques(budget__time="1m", training__bigram_tokens=0) == (False, False)
    assert techniques(budget__time="1m", training__softmax_samples=0) == (True, False)
    for other in [
        techniques(budget__time="8h"),
        techniques(budget__tokens="1M"),
        techniques(budget__time="1m", recipe="classic"),
        techniques(WEB, RTX_4090, budget__time="5m"),
        techniques(CorpusStats(2e5), budget__time="5m"),
        techniques(CorpusStats(1e8, vocab_size=65), budget__time="1m"),
    ]:
        assert other == (False, False)


def test_bigram_initialisation_on_plenty_of_text_keeps_one_layer_of_128_for_the_first_minutes():
    shapes = [chosen(CorpusStats(85e6), budget__time=time).config.model for time in ("20s", "1m", "2m", "4m")]
    assert [(shape.layers, shape.width) for shape in shapes] == [(1, 128), (1, 128), (1, 128), (2, 128)]


def test_bigram_initialisation_is_planned_for_the_tokens_at_hand_and_must_fit_the_time():
    partial = CorpusStats(WEB.bytes, 16_384, 4.2, countable_tokens=5_000_000)
    assert chosen(partial, budget__time="1m").config.training.bigram_tokens == 5_000_000
    wide = {
        "model__width": 256,
        "data__vocab_size": 32_768,
        "budget__time": "20s",
        "training__valid_bytes": 2000,
    }
    assert chosen(**wide).tokens > 0
    with pytest.raises(OvernightError, match="too small"):
        chosen(**wide, training__bigram_tokens="33M")


def test_a_trained_model_gets_steps_though_its_whole_score_would_take_the_budget():
    shape = {"model__layers": 30, "model__width": 576, "model__context": 256}
    assert (
        chosen(CorpusStats(1e7, 49_152), budget__time="90s", base="model", recipe="classic", **shape).tokens
        > 2000
    )


def test_a_slower_pace_buys_fewer_tokens_and_is_found_from_a_step():
    workload, slow = chosen(budget__time="5m").workload, Machine("cpu", 3e11, pace=3)
    assert LAPTOP.pace_for(workload, 2048, slow.step_seconds(workload, 2048)) == pytest.approx(3)
    quick, slowed = (chosen(machine=each, config="20m", budget__time="15m").tokens for each in (LAPTOP, slow))
    assert slowed < 0.8 * quick


def test_a_night_on_a_gpu_gets_a_model_of_gpt2s_order():
    choice = chosen(machine=RTX_4090, budget__time="8h")
    assert 100e6 < choice.config.model.parameters < 350e6
    assert (choice.config.model.vocab_size, choice.config.model.context) == (32768, 1024)


@pytest.mark.parametrize(
    "budget", [{"budget__steps": 900}, {"budget__tokens": "2B"}, {"budget__epochs": 0.1}]
)
def test_only_a_time_budget_consults_the_speed(budget):
    assert chosen(machine=Machine("cpu", 1e9), **budget) == chosen(machine=Machine("cpu", 1e15), **budget)


def test_little_text_gets_a_small_regularised_model():
    small, large = chosen(CorpusStats(2e5), budget__time="1h"), chosen(budget__time="1h")
    assert small.config.model.parameters < large.config.model.parameters / 4
    assert small.config.training.dropout > large.config.training.dropout == 0


def test_regularisation_starts_after_one_epoch_and_rises_with_the_repeats():
    shape = {"model__layers": 2, "model__width": 128}
    once, *repeated = (
        chosen(CorpusStats(1e6), budget__epochs=epochs, **shape).config.training for epochs in (1, 4, 16, 60)
    )
    assert (once.embedding_weight_decay, once.head_weight_decay, once.weight_decay) == (0, 0.01, 0.1)
    for name in "embedding_weight_decay", "head_weight_decay", "weight_decay", "dropout":
        values = [getattr(each, name) for each in repeated]
        assert getattr(once, name) <= values[0] < values[1] < values[2], name


@pytest.mark.parametrize("size", [2e3, 1e5, 1e8])
def test_no_decay_wipes_out_a_table_in_one_step(size):
    training = chosen(CorpusStats(size), budget__epochs=1000).config.training
    assert 0 < training.embedding_learning_rate * training.embedding_weight_decay < 0.26


def test_a_time_budget_ends_when_its_text_is_used_up():
    def most(text, **settings):
        return chosen(text, budget__time="8h", **settings).config.training.max_epochs

    little, tuning = CorpusStats(2e5), {"base": "model", "model__layers": 2, "model__width": 128}
    assert (most(little), most(little, **tuning), most(little, training__max_epochs=7)) == (168, 4, 7)
    assert [most(CorpusStats(size)) for size in (2e4, 1e5, 1e6, 3e6)] == [144, 144, 240, 60]
    assert [most(CorpusStats(size, packed=True), **tuning) for size in (5e3, 5e6)] == [16, 3]
    assert most(WEB) is most(little, vast__spend_all=True) is None
    night, week = (chosen(little, budget__time=time).config for time in ("8h", "7d"))
    assert (night.model, night.training.learning_rate) == (week.model, week.training.learning_rate)
    # So it is the run of that many epochs, on any machine.
    same = chosen(little, budget__epochs=most(little)).config
    for config in night, chosen(little, machine=RTX_4090, budget__time="8h").config:
        assert (config.model, config.training.batch_tokens) == (same.model, same.training.batch_tokens)


def test_a_budget_beyond_one_models_use_buys_an_ensemble_whose_members_are_regularised_for_their_share():
    def training(epochs, size=1e5, **settings):
        return chosen(CorpusStats(size), budget__epochs=epochs, **settings).config.training

    assert [training(epochs).ensemble for epochs in (16, 32, 64, 128, 1000)] == [1, 2, 2, 4, 4]
    assert training(128).bpe_dropout == training(16).bpe_dropout > training(4).bpe_dropout == 0
    assert training(128, 1e8).ensemble == training(128, model__layers=2, model__width=64).ensemble == 1
    assert training(32, data__tokenizer="char").bpe_dropout == 0


def test_max_epochs_goes_only_with_a_time_budget(tmp_path):
    with pytest.raises(OvernightError, match="max_epochs is for a budget of time"):
        chosen(budget__epochs=8, training__max_epochs=4)
    (tmp_path / "config.yaml").write_text("budget: {time: 1h}\ntraining: {max_epochs: 4}")
    assert chosen(config=tmp_path / "config.yaml", budget__epochs=8).config.training.max_epochs is None


def test_fine_tuning_takes_smaller_steps_the_more_it_repeats():
    def rate(epochs, packed=False):
        shape = {"base": "model", "model__layers": 2, "model__width": 576}
        plan = chosen(CorpusStats(1e5, packed=packed), budget__epochs=epochs, **shape)
        return plan.config.training.learning_rate

    assert [rate(epochs) for epochs in (1, 2, 4)] == [2e-4, 2e-4, 1e-4]
    assert [rate(epochs, packed=True) for epochs in (8, 16, 32)] == [2e-4, 2e-4, 1e-4]


@pytest.mark.parametrize("packed", [False, True])
def test_a_well_read_base_goes_less_far_the_more_it_repeats_little_text(packed):
    def distance(epochs, size):
        settings = {"base": "model", "model.layers": 2, "model.width": 576, "budget.epochs": epochs}
        request = load_settings(None, settings | ({"training.memorize": False} if packed else {}))
        base = BaseRecord(foreign=True, parameters=135 * 10**6, vocab_size=49_152)
        plan = resolve(request, CorpusStats(size, packed=packed), LAPTOP, base=base)
        return epochs * plan.config.training.learning_rate / (2 * 2e-4)

    assert [distance(epochs, 1e4) for epochs in (2, 4, 64)] == pytest.approx([1, 0.67, 0.35], abs=0.02)
    assert distance(64, 1e7) == pytest.approx(1, abs=0.02)


def test_a_budget_in_steps_does_not_run_away_with_the_batch():
    assert chosen(CorpusStats(1e6), budget__steps=5000).config.training.batch_tokens < 2048
    assert chosen(budget__steps=10_000).tokens < 3e8


def test_an_awkward_batch_is_refused_rather_than_shrinking_the_context():
    with pytest.raises(OvernightError, match="whole number of sequences"):
        chosen(budget__steps=100, training__batch_tokens=4099)


def test_tokens_a_parameter_is_a_budget():
    choice = chosen(config="20m", recipe="classic", training__tokens_per_parameter=20)
    assert choice.config.budget.tokens == 20 * 20_403_520


@given(
    st.fixed_dictionaries(
        {},
        optional={
            "model__layers": st.integers(1, 5),
            "model__context": st.sampled_from([1, 20, 100]),
            "training__batch_tokens": st.sampled_from([1600, 3200, 6400]),
            "recipe": st.just("classic"),
        },
    ),
    st.sampled_from([{}, {"model__width": 100}, {"model__heads": 7}, {"model__kv_heads": 3}]),
    st.integers(1, 10**5),
)
def test_choices_bend_around_what_is_given_and_stay_frozen(fixed, heads, steps):
    choice = chosen(budget__steps=steps, **fixed, **heads)
    values = choice.config.model_dump()
    for key, value in (fixed | heads).items():
        section, _, name = key.partition("__")
        assert (values[section][name] if name else values[section]) == value
    assert choice.config.training.batch_tokens % choice.config.model.context == 0
    assert (
        resolve(choice.config, CorpusStats(WEB.bytes, choice.config.model.vocab_size), LAPTOP).config
        == choice.config
    )


@pytest.mark.parametrize(
    ("name", "teraflops"),
    [
        ("NVIDIA H100 80GB HBM3", 989),
        ("NVIDIA H100 PCIe", 756),
        ("NVIDIA A100-SXM4-40GB", 312),
        ("NVIDIA L40S", 362),
    ],
)
def test_gpus_are_recognised(name, teraflops):
    assert recognise_gpu(name).teraflops == teraflops


def layout(gigabytes, ranks=1, **settings):
    choice = chosen(config="110m", budget__tokens="2B", **settings)
    return choose_layout(choice.config, None, Hardware("GPU", "cuda", "bf16", int(gigabytes * 1e9), ranks))


def test_the_micro_batch_is_fitted_to_memory_and_divides_the_batch():
    assert [layout(gigabytes).micro_batch for gigabytes in (8, 24, 80)] == [6, 32, 48]
    assert layout(80, ranks=8).micro_batch == 12


def test_a_model_too_large_for_one_device_is_sharded_or_refused():
    assert layout(1.5, ranks=4, recipe="classic").sharded
    with pytest.raises(OvernightError, match="optimizer=adamw"):
        layout(1.5, ranks=4)
    with pytest.raises(OvernightError, match="smaller model"):
        layout(1.5, recipe="classic")


def test_adamw_lets_the_default_block_be_sharded_and_muon_lets_neither():
    assert layout(2, ranks=4, training__optimizer="adamw").sharded
    with pytest.raises(OvernightError, match="Muon needs whole"):
        layout(80, ranks=4, recipe="classic", training__optimizer="muon", training__parallel="fsdp")


def test_the_estimate_counts_ddps_buckets_and_plain_attention():
    def estimate(kind, precision, kv_heads=12):
        sizes = {"layers": 12, "width": 768, "heads": 12, "ffn_width": 2048, "context": 1024}
        size = ModelSize.of(ModelConfig.of(Settings(), 32_768, kv_heads=kv_heads, **sizes))
        return MemoryEstimate.of(size, Method(), kind, precision), size

    fused, size = estimate("cuda", "fp16")
    assert fused.fixed(2) - fused.fixed(1) == 4 * size.parameters
    assert fused.fixed(1) > fused.state
    weights = 12 * 12 * 1024 * 1024 * 4
    assert estimate("cuda", "fp16", kv_heads=4)[0].per_sequence == fused.per_sequence + weights
    assert estimate("cuda", "bf16", kv_heads=4)[0].per_sequence == estimate("cuda", "bf16")[0].per_sequence
    assert estimate("mps", "fp32")[0].per_sequence == estimate("cpu", "fp32")[0].per_sequence + weights


@pytest.mark.parametrize("budget", [{"budget__time": "400h"}, {"budget__tokens": "30B"}])
@pytest.mark.parametrize(("gigabytes", "ranks"), [(8, 1), (24, 1), (24, 4)])
def test_the_size_is_chosen_among_those_that_fit(budget, gigabytes, ranks):
    hardware = Hardware("GPU", "cuda", "bf16", gigabytes * 10**9, ranks)
    machine, text = Machine("cuda", ranks * 1.6e14, hardware=hardware), CorpusStats(1e13)
    choice = chosen(text, machine, **budget)
    assert choice.limited_by_memory and peak_memory(choice.config, None, hardware) is not None
    laid_out = choose_layout(choice.config, None, hardware)
    assert laid_out.activation_checkpointing == choice.workload.activation_checkpointing


def test_recomputation_costs_tokens():
    plain, recomputing = (
        chosen(
            machine=RTX_4090, config="110m", budget__time="8h", training__activation_checkpointing=on
        ).tokens
        for on in (False, True)
    )
    assert 0.75 < recomputing / plain < 0.82


@pytest.mark.parametrize(
    ("recipe", "optimizer", "tied"),
    list(itertools.product(["portable", "classic"], ["muon", "adamw"], [False, True])),
)
def test_batch_and_rates_follow_the_optimizer_and_the_initialisation(recipe, optimizer, tied):
    fixed = {"budget__tokens": "3M", "model__layers": 2, "model__width": 128}
    config = chosen(recipe=recipe, training__optimizer=optimizer, model__tied_embeddings=tied, **fixed).config
    training, named = (
        config.training,
        chosen(recipe="portable" if optimizer == "muon" else "classic", **fixed),
    )
    for name in ("batch_tokens", "learning_rate", "weight_decay"):
        assert getattr(training, name) == getattr(named.config.training, name)
    embedding = training.embedding_learning_rate or training.learning_rate
    assert 0.1 < embedding < 0.3 if config.model.zero_init and not tied else embedding == 0.005
    if tied:
        assert training.head_learning_rate is None
    else:
        assert 0.004 < (training.head_learning_rate or training.learning_rate) < 0.01


def test_fine_tuning_takes_adamws_batch_and_muon_matches_its_update_size():
    def training(**settings):
        return chosen(budget__tokens="30M", model__layers=4, model__width=400, **settings).config.training

    adamw, muon = training(base="run"), training(base="run", training__optimizer="muon")
    assert adamw.batch_tokens == training(recipe="classic").batch_tokens < muon.batch_tokens
    assert muon.learning_rate == pytest.approx(4 * adamw.learning_rate, rel=0.01)
    assert muon.embedding_learning_rate == muon.head_learning_rate == adamw.learning_rate


@pytest.mark.parametrize("budget", [{"budget__epochs": 3}, {"budget__epochs": 0.5}, {"budget__steps": 5}])
def test_a_short_text_is_not_refused_for_a_batch_of_our_own_choosing(budget):
    choice = chosen(CorpusStats(844, 49_152, 4.0), base="model", model__layers=2, model__width=64, **budget)
    assert choice.config.training.batch_tokens <= min(210, choice.tokens)


def test_a_given_size_of_the_final_score_is_kept_under_a_time_budget():
    asked = {"budget__time": "20m", "base": "model", "model__layers": 30, "model__width": 576}
    text = CorpusStats(1e7, 49_152)
    assert chosen(text, **asked).config.training.valid_bytes < 250_000
    assert chosen(text, **asked, training__valid_bytes=250_000).config.training.valid_bytes == 250_000


def test_tokens_per_parameter_beside_a_files_budget_size_the_model(tmp_path):
    (file := tmp_path / "night.yaml").write_text("budget: {time: 2h}")
    choice = chosen(config=file, training__tokens_per_parameter=20)
    assert choice.config.budget.time == 7200 and 10 < choice.tokens / choice.config.model.parameters < 40
    file.write_text("training: {tokens_per_parameter: 20}")
    assert chosen(config=file, budget__time="2h") == choice
    file.write_text("budget: {time: 2h}\nmodel: {layers: 2, width: 64}")
    sized = chosen(config=file, training__tokens_per_parameter=20).config
    assert sized.budget.tokens == 20 * sized.model.parameters


def test_a_night_on_a_gpu_gets_a_long_context_a_large_final_score_and_the_precautions():
    for text, machine in [(WEB, RTX_4090), (WEB, Machine("cuda", 1e13)), (CorpusStats(2e7), RTX_4090)]:
        config = chosen(text, machine, budget__time="8h").config
        assert config.model.context >= 1024 and config.training.valid_bytes == 10_000_000
    night = chosen(WEB, RTX_4090, budget__time="8h")
    training = night.config.training
    assert (training.warmup_steps, training.head_weight_decay, training.z_loss) == (40, 0.01, 1e-4)
    assert training.momentum_warmup_ratio * night.tokens / training.batch_tokens == pytest.approx(
        400, rel=0.01
    )
    assert chosen(WEB, RTX_4090, budget__tokens="3M").config.training.valid_bytes == 1_000_000
    assert chosen(budget__time="8h").config.training.valid_bytes == 250_000


def test_what_only_short_runs_support_stays_out_of_a_night():
    short, night = (
        chosen(budget__tokens="4M").config.training,
        chosen(WEB, RTX_4090, budget__time="8h").config.training,
    )
    assert (short.residual_lr_ratio, short.soft_tying) == (0.15, True)
    assert (night.residual_lr_ratio, night.soft_tying) == (1, False)
