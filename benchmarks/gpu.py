"""Take a GPU's record, in an estimated twenty minutes: `python benchmarks/gpu.py SOURCE`.

It runs `overnight doctor`. Then it trains, for equal minutes and at the automatic micro-batch, the model that
`--cost 4` buys on this card and `110m` under both recipes. Last come the tests that need a GPU. For a single
pass, SOURCE should hold 100M tokens or more on an H100.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch
from command import COMMAND

import overnight
from overnight.cli.options import parse_set
from overnight.config import RunConfig, load_settings
from overnight.models.device import Device
from overnight.planning.hardware import USUAL_GPU, Hardware, gpu_named, recognise_gpu
from overnight.planning.layout import choose_layout, peak_memory
from overnight.planning.quote import PricedMachine, quote
from overnight.reporter import Reporter
from overnight.run import Run
from overnight.setup.work import Request, work_for


def planned_run(cost: float, gpu_name: str) -> RunConfig:
    """Return what `train fineweb-edu --cost COST` would train on that GPU, at its usual price."""
    work, _ = work_for(Request(), load_settings(None, {"budget.cost": cost}), Reporter())
    gpu = recognise_gpu(gpu_name) or gpu_named(USUAL_GPU)
    return quote(work, None, PricedMachine.of(gpu, 1)).forecast.choice.config


def cases(cost: float) -> dict[str, dict[str, Any]]:
    planned = planned_run(cost, torch.cuda.get_device_name() if torch.cuda.is_available() else USUAL_GPU)
    sizes = {f"model.{name}": value for name, value in planned.model.model_dump().items()}
    batch = {
        "data.vocab_size": planned.model.vocab_size,
        "training.batch_tokens": planned.training.batch_tokens,
    }
    return {
        f"--cost {cost:g}": sizes | batch,
        "110m, portable": {"preset": "110m", "recipe": "portable"},
        "110m, classic": {"preset": "110m", "recipe": "classic"},
    }


def measure(source: str, budget: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Train in a process of its own, so that the peak memory is this case's alone."""
    device = Device.find(settings.get("training.device"), settings.get("training.precision"))
    hardware = Hardware(device.name, device.kind, device.precision, device.memory, 1)
    cache = overnight.prepare(source, tokens="200M", settings=settings).cache
    with tempfile.TemporaryDirectory() as folder:
        # The first run pays for compiling, and leaves the timed one a warm cache: the minutes are equal.
        started = time.monotonic()
        overnight.train(cache, steps=3, out=f"{folder}/cold", settings=settings, procs=1)
        cold_seconds = time.monotonic() - started
        result = overnight.train(cache, time=budget, out=f"{folder}/run", settings=settings, procs=1)
        run = Run(result.run)
        config, windows = run.read_config(), [row for row in run.metrics() if "mfu" in row][1:]
        return {
            "hardware": run.plan.hardware,
            "torch": torch.__version__,
            "parameters": result.parameters,
            "batch_tokens": config.training.batch_tokens,
            "planned_micro_batch": choose_layout(config, None, hardware).micro_batch,
            "tokens_per_second": statistics.median(row["tokens_per_second"] for row in windows),
            "mfu": statistics.median(row["mfu"] for row in windows),
            "peak_bytes": torch.cuda.max_memory_allocated() if device.kind == "cuda" else None,
            "estimated_peak_bytes": peak_memory(config, None, hardware),
            "cold_three_step_run_seconds": cold_seconds,
            "train_seconds": result.train_seconds,
            "epochs": result.tokens / run.plan.text.tokens,
            "valid_loss": result.valid_loss,
            "valid_bits_per_byte": result.valid_bits_per_byte,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("--time", default="3m", help="for each case")
    parser.add_argument("--cost", default=4.0, type=float, help="the budget whose model is measured")
    parser.add_argument("--set", action="append", metavar="KEY=VALUE")
    parser.add_argument("--no-checks", action="store_true", help="skip the doctor and the tests")
    arguments = parser.parse_args()
    started = time.monotonic()
    if not arguments.no_checks:
        subprocess.run([*COMMAND, "doctor"], check=True)
    for name, case in cases(arguments.cost).items():
        settings = case | {"training.compile": True} | parse_set(arguments.set)
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            figures = process.submit(measure, arguments.source, arguments.time, settings).result()
        print(json.dumps({"case": name} | figures), flush=True)
    tests = Path(__file__).parents[1] / "tests/training/test_gpu.py"
    status = 0 if arguments.no_checks else subprocess.call([sys.executable, "-m", "pytest", "-q", tests])
    print(f"All of it took {time.monotonic() - started:.0f} s.")
    sys.exit(status)


if __name__ == "__main__":
    main()
