"""What a GPU does to a run, brought about on a CPU: slow first calls, fp16, little memory and many host cores."""

import os
import time

import pyarrow
import pytest
import torch
from conversation_support import write_faq
from pretrained_support import save_model, tiny_model
from support import Recorder, metrics, tiny_settings

import overnight
from overnight.models import device as devices
from overnight.models import gpt
from overnight.models.device import Device
from overnight.models.loading import load_model
from overnight.training import compiling
from overnight.training.validation import Validator


@pytest.mark.parametrize(("slow", "calls"), [("_score", 1), ("sample", 2)])
@pytest.mark.slow
def test_warming_up_is_no_evidence_of_what_the_end_will_take(corpus, tmp_path, monkeypatch, slow, calls):
    real, delays = getattr(Validator, slow), [2.5] * calls

    def warming_up(*arguments):
        time.sleep(delays.pop() if delays else 0)
        return real(*arguments)

    monkeypatch.setattr(Validator, slow, warming_up)
    settings = tiny_settings(
        training__valid_bytes=100_000, data__valid_size="40%", training__eval_every=10**6
    )
    result = overnight.train(corpus, time="15s", out=tmp_path / "run", settings=settings)
    assert not delays and result.steps > 20 and result.seconds > 10


def test_validation_on_conversations_keeps_from_cudnn(trained_run, tmp_path, monkeypatch):
    real, allowed = gpt.GPT.hidden, set()

    def hidden(model, *arguments, **keywords):
        if not model.training:
            allowed.add(torch.backends.cuda.cudnn_sdp_enabled())
        return real(model, *arguments, **keywords)

    monkeypatch.setattr(gpt.GPT, "hidden", hidden)
    faq, settings = write_faq(tmp_path / "faq.csv"), {"data.valid_size": "20%"}
    assert overnight.train(faq, base=trained_run, steps=2, out=tmp_path / "run", settings=settings).valid_loss
    assert allowed == {False}


@pytest.mark.parametrize("most_graphs", [compiling._MOST_GRAPHS, 2])
@pytest.mark.slow
def test_gemma_4_trains_with_lora_compiling_and_checkpointing(
    corpus, trained_run, tmp_path, monkeypatch, most_graphs
):
    compile_ = torch.compile
    monkeypatch.setattr(torch, "compile", lambda f, **options: compile_(f, backend="aot_eager", **options))
    monkeypatch.setattr(compiling, "_MOST_GRAPHS", most_graphs)
    sliding, full = "sliding_attention", "full_attention"
    layers = (
        [sliding, sliding, full, sliding, full, sliding, full] if most_graphs > 2 else [sliding, full] * 2
    )
    model = tiny_model(
        "gemma4_text",
        num_hidden_layers=len(layers),
        layer_types=layers,
        num_kv_shared_layers=2,
        head_dim=8,
        global_head_dim=16,
        hidden_size_per_layer_input=8,
        vocab_size_per_layer_input=320,
        pad_token_id=0,
    )
    base, reporter, losses = save_model(model, tmp_path / "base", trained_run), Recorder(), []
    for compiled in (False, True):
        settings = {
            "compile": compiled,
            "activation_checkpointing": True,
            "precision": "fp32",
            "valid_bytes": 500,
        }
        options = {"lora": 2, "steps": 2, "settings": {"training": settings}, "reporter": reporter}
        run = overnight.train(corpus, base=base, out=tmp_path / f"run-{compiled}", **options).run
        losses.append([row["loss"] for row in metrics(run)])
    assert losses[1] == pytest.approx(losses[0], abs=1e-3)
    assert any("without torch.compile" in each for each in reporter.warnings) == (most_graphs == 2)


@pytest.fixture
def loud_base(trained_run, tmp_path):
    """As in Gemma 3, a feed-forward block's output is far beyond fp16."""
    model = tiny_model()
    model.model.layers[0].mlp.down_proj.weight.data *= 3e4
    return save_model(model, tmp_path / "base", trained_run)


def test_a_base_that_overflows_in_fp16_trains_in_fp32_or_is_refused(corpus, loud_base, tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "_fast_precision", lambda _: "fp16")
    options, reporter = {"base": loud_base, "lora": 2, "steps": 2}, Recorder()
    result = overnight.train(corpus, out=tmp_path / "run", reporter=reporter, **options)
    assert result.steps == 2 and result.valid_loss < 10 and any(", fp32, " in each for each in reporter.infos)
    with pytest.raises(overnight.OvernightError, match="overflow in fp16"):
        overnight.train(corpus, out=tmp_path / "asked", settings={"training.precision": "fp16"}, **options)


def on_a_t4(monkeypatch, memory):
    monkeypatch.setattr(Device, "for_inference", lambda: Device(torch.device("cpu"), "fp16"))
    monkeypatch.setattr(Device, "kind", "cuda")
    monkeypatch.setattr(Device, "name", "T4")
    monkeypatch.setattr(Device, "memory", memory)
    monkeypatch.setattr(
        Device, "autocast", lambda each: torch.autocast("cpu", torch.half, each.precision == "fp16")
    )


def held_bytes(model):
    return sum(tensor.nbytes for tensor in (*model.parameters(), *model.buffers()))


@pytest.mark.parametrize(("settings", "bytes_each"), [({}, 2.6), ({"training.base_bits": 8}, 1.6)])
def test_what_trains_in_little_memory_runs_in_it(
    corpus, trained_run, tmp_path, monkeypatch, settings, bytes_each
):
    base = save_model(
        tiny_model(hidden_size=128, intermediate_size=384).bfloat16(), tmp_path / "base", trained_run
    )
    settings = settings | {"training.learning_rate": 0.03, "training.valid_bytes": 500}
    result = overnight.train(corpus, base=base, lora=2, steps=5, out=tmp_path / "run", settings=settings)
    ids, whole = torch.arange(20)[None], load_model(result.run).model
    on_a_t4(monkeypatch, bytes_each * result.parameters)
    loaded = load_model(result.run)
    assert loaded.device.precision == "fp16" and held_bytes(loaded.model) < Device.memory
    with loaded.device.autocast():
        found = loaded.model.hidden(ids)
    assert (
        (found - whole.hidden(ids)).norm()
        < 0.2 * found.norm()
        < (found - load_model(base).model.float().hidden(ids)).norm()
    )


def test_a_model_that_overflows_in_fp16_is_not_run_in_it(loud_base, monkeypatch):
    on_a_t4(monkeypatch, 0.6 * (loud_base / "model.safetensors").stat().st_size)
    assert load_model(loud_base).device.precision == "fp32"


def test_thread_pools_get_the_containers_share_on_a_gpu(monkeypatch):
    monkeypatch.setattr(os, "environ", {"LOCAL_WORLD_SIZE": "2"})
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setattr(devices, "allowed_cores", lambda: 8)
    monkeypatch.setattr(devices.cuda, "find_gpu", lambda _: torch.device("cuda"))
    monkeypatch.setattr(devices.cuda, "open_gpu", lambda _: None)
    told = []
    for module, get, set_ in (
        (torch, "get_num_threads", "set_num_threads"),
        (pyarrow, "cpu_count", "set_cpu_count"),
    ):
        monkeypatch.setattr(module, get, lambda: 128)
        monkeypatch.setattr(module, set_, told.append)
    assert devices._open(None).type == "cuda" and told == [8, 8]
    assert (os.environ["RAYON_NUM_THREADS"], os.environ["TORCHINDUCTOR_COMPILE_THREADS"]) == ("8", "4")
