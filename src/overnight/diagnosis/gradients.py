"""Check the trainer's arithmetic on a device against the plain definitions, in fp32 on the CPU."""

import functools
import math

import torch
import torch.nn.functional as F
from torch import Tensor

from overnight.config import RunConfig
from overnight.diagnosis.results import Check
from overnight.diagnosis.synthetic import build_trainer, plan_config, random_batch, seeded_model
from overnight.models.device import Device
from overnight.models.packed_attention import varlen_fault
from overnight.planning.layout import Layout
from overnight.training.dataloader import IGNORE_INDEX, Batch
from overnight.training.losses import chunk_rows
from overnight.training.trainer import Trainer

_CONTEXT = 128
_CHUNKS = 2.5
_CPU_VOCAB_SIZE, _GPU_VOCAB_SIZE = 4096, 32_768
_STEPS = 8
# Zero initialisation would leave most weights without a gradient.
_MODEL = {"layers": 2, "width": 128, "heads": 2, "ffn_width": 256, "context": _CONTEXT, "zero_init": False}
_GRADIENT_TOLERANCES = {"fp32": 0.001, "fp16": 0.02, "bf16": 0.08}
_LOSS_SHARE_OF_TOLERANCE = 0.05  # Rounding averages out in a mean over tokens.


class GradientChecks:
    """The checks share one small model and batch, and so one reference."""

    def __init__(self, device: Device) -> None:
        self._device, on_cpu = device, device.kind == "cpu"
        self._vocab_size = _CPU_VOCAB_SIZE if on_cpu else _GPU_VOCAB_SIZE
        self._rows = math.ceil(_CHUNKS * chunk_rows(self._vocab_size, on_cpu) / _CONTEXT)

    def eager(self) -> Check:
        remedy = "Report this output as a bug."
        if self._device.precision != "fp32":
            remedy = f"Try --set training.precision=fp32. {remedy}"
        return self._compare("gradients", self._trainer(compiled=False), remedy)

    def optimizer(self) -> Check:
        trainer, batch = self._trainer(compiled=False), self._batch(self._device.where)
        first, *_, last = (float(trainer.train_step(batch, 1.0, 0.5)[0]) for _ in range(_STEPS))
        detail = f"{_STEPS} steps on one batch took the loss from {first:.2f} to {last:.2f}"
        return Check("optimizer", last < first - 0.1, detail, "Report this output as a bug.")

    def compiler(self) -> Check:
        trainer = self._compiled_trainer
        trainer.dry_run(self._batch(self._device.where))
        if trainer.compiler.enabled:
            return Check("compile", True, "torch.compile builds the blocks and the loss")
        return Check("compile", False, str(trainer.compiler.failure), _compiler_remedy(self._device))

    def compiled(self) -> Check:
        remedy = "Train with --set training.compile=false, and report this output as a bug."
        return self._compare("compiled gradients", self._compiled_trainer, remedy)

    def _compare(self, name: str, trainer: Trainer, remedy: str) -> Check:
        batch, (true_loss, true_gradients) = self._batch(self._device.where), self._reference
        loss = float(trainer.forward_backward([batch], batch.mask.sum()))
        scale = float(trainer.loss_scale) if trainer.scales_loss else 1
        errors = {}
        for weight_name, weight in trainer.model.named_parameters():
            true = true_gradients[weight_name]
            found = torch.zeros_like(true) if weight.grad is None else weight.grad.cpu() / scale
            errors[weight_name] = float(((found - true).norm() / true.norm()).nan_to_num(math.inf, math.inf))
        worst = max(errors, key=errors.__getitem__)
        # TF32 has as many bits of mantissa as fp16.
        tf32 = self._device.kind == "cuda" and self._device.precision == "fp32"
        tolerance = _GRADIENT_TOLERANCES["fp16" if tf32 else self._device.precision]
        loss_agrees = math.isclose(loss, true_loss, rel_tol=_LOSS_SHARE_OF_TOLERANCE * tolerance)
        detail = (
            f"loss {loss:.4f} against {true_loss:.4f} in fp32 on the CPU;"
            f" largest gradient error {errors[worst]:.2%} ({worst}), of {tolerance:.1%} allowed"
        )
        return Check(name, loss_agrees and errors[worst] <= tolerance, detail, remedy)

    @functools.cached_property
    def _reference(self) -> tuple[float, dict[str, Tensor]]:
        # Outside training mode the model takes torch's own norm and attention.
        model, batch = seeded_model(self._config(compiled=False)).eval(), self._batch(torch.device("cpu"))
        total = 0.0
        for part in batch.split(4):
            logits = model.logits(model.hidden(part.inputs)).flatten(0, 1)
            loss = F.cross_entropy(logits, part.targets.flatten(), reduction="sum") / batch.mask.sum()
            loss.backward()
            total += loss.item()
        return total, {name: p.grad for name, p in model.named_parameters() if p.grad is not None}

    @functools.cached_property
    def _compiled_trainer(self) -> Trainer:
        return self._trainer(compiled=True)

    def _trainer(self, compiled: bool) -> Trainer:
        return build_trainer(self._config(compiled), Layout(self._rows, False, False), self._device)

    def _config(self, compiled: bool) -> RunConfig:
        settings = {"model": _MODEL, "training.batch_tokens": self._rows * _CONTEXT}
        return plan_config(settings, self._vocab_size, compiled)

    def _batch(self, where: torch.device) -> Batch:
        batch = random_batch(self._config(compiled=False), where)
        batch.targets[:, ::7] = IGNORE_INDEX
        return batch


def check_packed_attention(device: Device) -> Check:
    fault = varlen_fault(device.where, device.dtype)
    detail = fault or "FlashAttention over packed conversations agrees with a dense mask"
    remedy = "Conversations train under the dense mask, which is slower. Report this output as a bug."
    return Check("packed attention", fault is None, detail, remedy)


def _compiler_remedy(device: Device) -> str:
    needs = "a C++ compiler and Python's headers (on Debian: g++ and python3-dev)"
    if device.kind == "cuda":
        needs = f"compute capability 7.0, Triton (on Windows: pip install triton-windows), {needs}"
    return f"Training works without it, but long runs are slower. Compiling needs {needs}."
