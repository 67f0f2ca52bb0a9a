"""Run the step on tensors that hold no numbers. They take a GPU's routes, and fail wherever it would wait."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from support import Recorder
from trainer_support import ROWS, random_batch, random_gpt, tiny_config

from overnight.models.device import Device
from overnight.planning.layout import Layout
from overnight.training.dataloader import Batch
from overnight.training.losses import CrossEntropy
from overnight.training.ranks import Ranks
from overnight.training.sampled_softmax import SampledSoftmax
from overnight.training.trainer import Trainer


@pytest.fixture(autouse=True)
def _without_autocast(monkeypatch):
    """torch has none for this device."""
    monkeypatch.setattr(Device, "autocast", lambda _: nullcontext())
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)


@pytest.mark.parametrize(
    ("recipe", "precision", "negatives"),
    [("portable", "fp16", 0), ("classic", "bf16", 0), ("portable", "bf16", 16)],
)
def test_a_step_reads_no_value_back_and_mixes_no_devices(recipe, precision, negatives):
    device, changes = (
        Device(torch.device("meta"), precision),
        {"recipe": recipe, "training__dropout": 0.1},
    )
    model, layout = random_gpt(**changes), Layout(ROWS // 2, False, False)
    size = len(model.head_weight)
    loss = (
        SampledSoftmax(np.arange(size), size, negatives, 0, device.where, 1e-4)
        if negatives
        else CrossEntropy()
    )
    trainer = Trainer(model, loss, tiny_config(**changes), layout, device, Ranks(), Recorder())
    batch = random_batch()
    inputs, targets = batch.inputs.to(device.where), batch.targets.to(device.where)
    loss, grad_norm = trainer.train_step(Batch(inputs, targets, noise=inputs), 1.0, 0.5)
    assert loss.is_meta and grad_norm.is_meta
