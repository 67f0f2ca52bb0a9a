"""The short speed probe, which a time budget and `plan --measure` consult."""

import statistics
import time

import torch

from overnight.config import RunConfig, validate_settings
from overnight.models.device import Device
from overnight.models.gpt import GPT
from overnight.planning.layout import Layout
from overnight.planning.speed import Machine, Workload
from overnight.reporter import Reporter
from overnight.training.dataloader import Batch
from overnight.training.losses import CrossEntropy
from overnight.training.ranks import Ranks
from overnight.training.trainer import Trainer

_SETTINGS = {
    "model": {"layers": 2, "width": 128, "heads": 2, "kv_heads": 2, "ffn_width": 256, "context": 128},
    "training": {"batch_tokens": 1024, "learning_rate": 0.002, "weight_decay": 0.05},
}
LONGEST_SECONDS = 4.0


def probe(device: Device, count: int, seconds: float) -> Machine:
    """Return the speed of `count` such devices. On a CPU, real steps are timed too, for any `seconds` given.

    Ranks on a CPU slow each other down, so all of them probe at once.
    """
    if device.kind != "cpu" or not seconds:
        rate = device.measure_matrix_rate(0.02 if device.kind == "cpu" else 0.1)
        return Machine(device.kind, count * rate, world_size=count)
    config = RunConfig.of(validate_settings(_SETTINGS), vocab_size=2048)
    rate, step_seconds = _rate_and_step_seconds(config, device, min(seconds, LONGEST_SECONDS))
    workload = Workload(config.model, uses_muon=True)
    pace = Machine("cpu", rate).pace_for(workload, config.training.batch_tokens, step_seconds)
    return Machine("cpu", count * rate, pace, count)


def _rate_and_step_seconds(config: RunConfig, device: Device, seconds: float) -> tuple[float, float]:
    """Time matrix products and whole steps in turns, so that a drift in speed does not show as their difference."""
    with torch.random.fork_rng(devices=[]):
        model = GPT(config.model)
        inputs, targets = torch.randint(model.vocab_size, (2, config.batch_rows, model.context))
    layout = Layout(config.batch_rows, sharded=False, activation_checkpointing=False)
    trainer = Trainer(
        model, CrossEntropy(config.training.z_loss), config, layout, device, Ranks(), Reporter()
    )
    rates: list[float] = []
    timings: list[float] = []
    ends = time.perf_counter() + seconds
    while len(timings) < 3 or time.perf_counter() < ends:
        rates.append(device.measure_matrix_rate(0))
        started = time.perf_counter()
        trainer.train_step(Batch(inputs, targets), lr_scale=1.0, progress=1.0, want_norm=False)
        timings.append(time.perf_counter() - started)
    return statistics.median_high(rates), statistics.median_low(timings[1:])
