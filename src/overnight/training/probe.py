"""The short speed probe, which a time budget and `plan --measure` consult."""

import statistics
import time

import torch

from overnight.config import ModelConfig, Settings
from overnight.models.device import Device
from overnight.models.gpt import GPT
from overnight.planning.rates import choose_rates
from overnight.planning.speed import Machine, Workload
from overnight.training.optimizer import build_optimizers

_MODEL = ModelConfig.of(
    Settings(), 2048, layers=2, width=128, heads=2, kv_heads=2, ffn_width=256, context=128
)
_ROWS = 8
LONGEST_SECONDS = 4.0


def probe(device: Device, count: int, seconds: float) -> Machine:
    """`count` such devices. On a CPU, real steps are timed too, for about `seconds` if that is above 0.

    Ranks on a CPU slow each other down, so all of them probe at once.
    """
    if device.kind != "cpu" or not seconds:
        return Machine(device.kind, count * device.measure_matrix_rate(0.1), world_size=count)
    rate, step_seconds = _rate_and_step_seconds(device, min(seconds, LONGEST_SECONDS))
    pace = Machine("cpu", rate).pace_for(
        Workload(_MODEL, uses_muon=True), _ROWS * _MODEL.context, step_seconds
    )
    return Machine("cpu", count * rate, pace, count)


def _rate_and_step_seconds(device: Device, seconds: float) -> tuple[float, float]:
    """Measured in turns: the pace is what products leave of a step, so both must meet the same moments."""
    training = choose_rates(Settings(), _MODEL.width, _ROWS * _MODEL.context, 10**6, 10**6)
    with torch.random.fork_rng(devices=[]):
        network, ids = GPT(_MODEL), torch.randint(_MODEL.vocab_size, (2, _ROWS, _MODEL.context))
    optimizers = build_optimizers(
        network, Settings(training=training.replace(batch_tokens=_ROWS * _MODEL.context)), device.dtype
    )
    rates: list[float] = []
    timings: list[float] = []
    ends = time.perf_counter() + seconds
    while len(timings) < 3 or time.perf_counter() < ends:
        rates.append(device.measure_matrix_rate(0))
        started = time.perf_counter()
        with device.autocast():
            loss = network(*ids)
        loss.backward()
        with torch.no_grad():
            for optimizer in optimizers:
                optimizer.step(0.1, 1.0, None)
        network.zero_grad()
        timings.append(time.perf_counter() - started)
    return statistics.median_high(rates), statistics.median_low(timings[1:])
