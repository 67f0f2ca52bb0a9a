import collections
import shutil

import numpy as np
import pytest
import torch

import overnight
from overnight.models.device import Device
from overnight.models.engine import Engine
from overnight.models.generation import Continuation, Sampling, _choose
from overnight.models.loading import load_model


def test_greedy_ids_equal_those_without_a_cache(trained_run):
    loaded = load_model(trained_run)
    ids = loaded.tokenizer.encode("A fox")
    continuation = Continuation(Engine.fastest(loaded), "A fox", Sampling(max_tokens=20, temperature=0))
    text, expected = "".join(continuation), []
    for _ in range(20):
        hidden = loaded.model.hidden(torch.tensor([ids + expected]))
        expected.append(int(loaded.model.logits(hidden)[0, -1].argmax()))
    assert continuation.ids == expected
    assert text == loaded.tokenizer.decode(expected)


def test_cudnn_is_not_asked_to_plan_for_each_length(trained_run):
    loaded, allowed = load_model(trained_run), []
    loaded.model.norm.register_forward_hook(
        lambda *_: allowed.append(torch.backends.cuda.cudnn_sdp_enabled())
    )
    for _ in Continuation(Engine(loaded), "A fox", Sampling(max_tokens=3, temperature=0)):
        assert torch.backends.cuda.cudnn_sdp_enabled()
    assert allowed == [False] * 3


@pytest.mark.parametrize(("copies", "precision"), [(2, "fp32"), (1, "bf16")])
def test_a_gpu_takes_fp32_where_it_has_room(trained_run, monkeypatch, copies, precision):
    monkeypatch.setattr(Device, "for_inference", lambda: Device(torch.device("cpu"), "bf16"))
    monkeypatch.setattr(Device, "kind", "cuda")
    monkeypatch.setattr(Device, "memory", copies * (trained_run / "model.safetensors").stat().st_size)
    assert load_model(trained_run).device.precision == precision


def test_it_goes_on_past_the_context_and_takes_a_longer_prompt(trained_run):
    continuation = overnight.load(trained_run).stream(
        "The cook sold the map. " * 9, max_tokens=70, temperature=0
    )
    assert "." in "".join(continuation)
    assert len(continuation.ids) == 70


def test_it_stops_at_end_of_text(trained_run):
    model = overnight.load(trained_run)
    continuation = model.stream("The", max_tokens=5000, temperature=1, top_p=1, seed=0)
    assert "endoftext" not in "".join(continuation)
    assert 0 < len(continuation.ids) < 5000


def test_a_seed_repeats_a_sample(trained_run):
    model = overnight.load(trained_run)
    samples = [model.generate("The", max_tokens=30, seed=seed) for seed in (1, 1, 2)]
    assert samples[0] == samples[1] != samples[2]


@pytest.mark.parametrize(
    ("options", "shares"),
    [
        ({"top_p": 1}, {0: 0.1, 1: 0.6, 2: 0.3}),
        ({"top_p": 0.8}, {1: 2 / 3, 2: 1 / 3}),
        ({"top_p": 1, "top_k": 2}, {1: 2 / 3, 2: 1 / 3}),
        ({"top_p": 0.01}, {1: 1}),
        ({"top_p": 1, "temperature": 0.5}, {0: 1 / 46, 1: 36 / 46, 2: 9 / 46}),
    ],
)
def test_tokens_are_drawn_in_proportion(options, shares):
    logits, generator = np.log([0.1, 0.6, 0.3]), np.random.default_rng(0)
    sampling = Sampling(**{"temperature": 1} | options)
    counts = collections.Counter(_choose(logits, sampling, generator) for _ in range(2000))
    assert {token: count / 2000 for token, count in counts.items()} == pytest.approx(shares, abs=0.035)


def test_equal_tokens_are_equally_likely_and_top_k_still_counts():
    logits, generator = np.array([1.0, 0.0, 1.0, 1.0]), np.random.default_rng(0)
    counts = collections.Counter(_choose(logits, Sampling(top_k=2, top_p=1), generator) for _ in range(1000))
    assert counts == pytest.approx({0: 500, 2: 500}, abs=50)
    assert _choose(np.array([1.0, 2.0]), Sampling(temperature=1e-320), generator) == 1


@pytest.mark.parametrize("temperature", [0, 1])
def test_output_that_is_no_number_is_not_written_as_text(temperature):
    with pytest.raises(overnight.OvernightError, match="not a number"):
        _choose(np.array([1.0, np.nan, 2.0]), Sampling(temperature=temperature), np.random.default_rng(0))


def test_samples_side_by_side_equal_those_written_alone(trained_run):
    model, options = overnight.load(trained_run), {"max_tokens": 300, "temperature": 1, "seed": 3}
    samples = model.samples("The", 18, **options)
    assert len({sample.text for sample in samples}) == 18
    assert len({len(sample.ids) for sample in samples}) > 1, "each row ends by itself"
    assert samples[0].text == model.generate("The", **options)
    assert samples[:3] == model.samples("The", 3, **options)


@pytest.mark.parametrize("options", [{"temperature": -1}, {"top_p": 0}, {"top_k": 0}, {"max_tokens": -1}])
def test_impossible_options_are_refused(options):
    with pytest.raises(overnight.OvernightError, match="out of range"):
        Sampling(**options)


def test_a_run_under_the_home_folder_loads(trained_run, monkeypatch):
    monkeypatch.setenv("HOME", str(trained_run.parent))
    assert overnight.load(f"~/{trained_run.name}").score("A fox").bytes == 5


def test_damaged_weights_are_named(trained_run, tmp_path):
    run = shutil.copytree(trained_run, tmp_path / "run")
    (run / "model.safetensors").write_bytes((run / "model.safetensors").read_bytes()[:5000])
    with pytest.raises(overnight.OvernightError, match=r"model\.safetensors is damaged"):
        overnight.load(run)
