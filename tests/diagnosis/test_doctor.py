"""A healthy machine passes, and every check fails on the fault that it is for."""

import dataclasses
import json
from pathlib import Path

import pytest
import torch
from gpu_support import RTX_4090, driver_lists, torch_sees
from support import linux_only

import overnight
from overnight import OvernightError
from overnight.cli import app
from overnight.diagnosis import exchange, gradients, speed
from overnight.models import kernels
from overnight.models.device import Device
from overnight.training import losses
from overnight.training.trainer import Trainer

CHUNK = 100
ON_CPU = {"training.device": "cpu", "training.precision": "fp32"}


@pytest.fixture(autouse=True)
def _small(monkeypatch):
    monkeypatch.setattr(gradients, "_CPU_VOCAB_SIZE", 300)
    for module in gradients, losses:
        monkeypatch.setattr(module, "chunk_rows", lambda *_: CHUNK)
    monkeypatch.setattr(gradients, "_MODEL", gradients._MODEL | {"layers": 1, "width": 32, "ffn_width": 64})
    model = {"layers": 1, "width": 32, "heads": 2, "context": 32}
    monkeypatch.setattr(speed, "_SMALL_RUN", ({"model": model, "training.batch_tokens": 256}, 300))
    monkeypatch.setattr(speed, "_SECONDS", 0.01)


def failures(result):
    assert all(bool(check.remedy) != check.ok for check in result.checks)
    return [check.name for check in result.checks if not check.ok]


def compiler_that(monkeypatch, backend):
    """Inductor takes most of a minute, so these tests give torch.compile a backend of their own."""
    real = torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda function, **options: real(function, backend=backend, **options)
    )


def test_a_healthy_machine_passes_and_is_measured(monkeypatch, capsys):
    compiler_that(monkeypatch, "eager")
    app(["doctor", "--json", "--set", "training.device=cpu"], standalone_mode=False)
    result = json.loads(capsys.readouterr().out)
    names = ["device", "gradients", "optimizer", "compile", "compiled gradients", "speed"]
    assert [(check["name"], check["ok"]) for check in result["checks"]] == [(name, True) for name in names]
    assert result["can_train"] and "CPU" in result["device"]
    assert result["versions"]["torch"] == torch.__version__
    figures = ["tokens_per_second", "mfu", "peak_memory_bytes", "estimated_mfu", "estimated_memory_bytes"]
    assert all(result[name] > 0 for name in figures)


def test_quick_neither_compiles_nor_times(monkeypatch):
    monkeypatch.delattr(torch, "compile")
    result = overnight.doctor(quick=True, settings=ON_CPU | {"training.precision": "bf16"})
    assert not failures(result) and len(result.checks) == 3
    assert result.precision == "bf16" and result.tokens_per_second is None and result.mfu is None


def test_wrong_matmuls_fail_the_device(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "__matmul__", lambda a, b: torch.mm(a, b) + a.is_floating_point())
    result = overnight.doctor(settings=ON_CPU)
    assert failures(result) == ["device"] and not result.can_train


def test_a_kernel_with_a_right_loss_and_wrong_gradients_fails(monkeypatch):
    real = kernels.attention

    def attention(q, k, v, mask, training):
        return real(q, k.detach() if training else k, v, mask, training)

    monkeypatch.setattr(kernels, "attention", attention)
    result = overnight.doctor(settings=ON_CPU)
    assert failures(result) == ["gradients"] and not result.can_train
    assert "attention.key" in result.checks[-1].detail


def test_a_loss_that_is_wrong_only_in_its_last_chunk_fails(monkeypatch):
    real, whole = losses.linear_cross_entropy, 2 * CHUNK

    def loss(hidden, head, targets, z_loss):
        return real(hidden, head, torch.cat([targets[:whole], targets[whole:].roll(1)]), z_loss)

    monkeypatch.setattr(losses, "linear_cross_entropy", loss)
    result = overnight.doctor(settings=ON_CPU | {"training.precision": "bf16"})
    assert failures(result) == ["gradients"] and "training.precision=fp32" in result.checks[-1].remedy


def test_an_optimizer_that_does_nothing_fails(monkeypatch):
    real = Trainer.train_step
    monkeypatch.setattr(Trainer, "train_step", lambda trainer, batch, *_: real(trainer, batch, 0.0, 0.5))
    result = overnight.doctor(settings=ON_CPU)
    assert failures(result) == ["optimizer"] and not result.can_train


def test_a_compiler_that_miscompiles_fails_but_training_is_possible(monkeypatch):
    def backend(graph, _):
        return lambda *inputs: [1.01 * output for output in graph(*inputs)]

    compiler_that(monkeypatch, backend)
    result = overnight.doctor(settings=ON_CPU)
    assert failures(result) == ["compiled gradients"] and result.can_train


def test_no_compiler_exits_0_and_the_output_is_fit_to_paste(monkeypatch, capsys):
    def backend(*_):
        raise OSError(f"no g++ in {Path.home()}/bin or /tmp/cache_ada, https://me:pw@proxy, hf_0123456789")

    monkeypatch.setenv("HOME", "/home/ada")
    monkeypatch.setenv("LOGNAME", "ada")
    monkeypatch.setenv("HF_TOKEN", "hf_0123456789")
    compiler_that(monkeypatch, backend)
    app(["doctor", "--set", "training.device=cpu"], standalone_mode=False)
    printed = capsys.readouterr().out
    assert "FAILED  compile" in printed and "python3-dev" in printed and "tokens/s" in printed
    assert "no g++ in ~/bin or /tmp/cache_USER, https://proxy, $HF_TOKEN" in printed


@linux_only
def test_an_unusable_gpu_is_an_error_after_the_report(monkeypatch, tmp_path, capsys):
    driver_lists(monkeypatch, tmp_path, RTX_4090, "550.54.14")
    torch_sees(monkeypatch)
    with pytest.raises(OvernightError, match=r"cannot train.*needs driver 580"):
        app(["doctor", "--quick", "--json"], standalone_mode=False)
    result = json.loads(capsys.readouterr().out)
    assert result["versions"]["driver"] == "550.54.14" and "+cu126" in result["checks"][0]["remedy"]


def test_a_gpu_is_held_to_the_estimates():
    good = speed.Timing("cuda", "", 16, 16, 90e3, 100e3, 0.5, 0.55, 21 * 10**9, 20 * 10**9)

    def failing(**changes):
        return [check.name for check in dataclasses.replace(good, **changes).checks() if not check.ok]

    assert failing() == []
    assert failing(tokens_per_second=40e3) == ["speed"]
    assert failing(peak_memory_bytes=24 * 10**9) == failing(micro_batch=8) == ["memory"]


def test_a_setting_that_would_be_ignored_is_refused():
    with pytest.raises(OvernightError, match=r"no use for model\.layers"):
        overnight.doctor(settings={"model": {"layers": 4}})


def test_a_quick_check_compiles_if_the_run_will(monkeypatch):
    compiler_that(monkeypatch, "eager")
    result = overnight.doctor(quick=True, settings=ON_CPU | {"training.compile": True})
    assert result.checks[-1].name == "compiled gradients" and not failures(result)


@linux_only
@pytest.mark.slow
def test_ranks_are_checked_together_and_a_hang_is_a_finding(monkeypatch):
    device = Device(torch.device("cpu"), "bf16")
    assert (check := exchange.check_exchange(device, 2)).ok, check.detail
    monkeypatch.setattr(exchange, "_SECONDS", 0.2)
    check = exchange.check_exchange(device, 2)
    assert not check.ok and "had not finished" in check.detail and "NCCL_P2P_DISABLE" in check.remedy
