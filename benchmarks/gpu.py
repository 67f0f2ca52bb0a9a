"""The GPU record, in about ten minutes: `python benchmarks/gpu.py SOURCE`.

It trains `110m` under both recipes for equal minutes at the reference run's micro-batch, and runs the
tests that need a GPU. For a single pass, SOURCE should hold 100M tokens or more on an H100.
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

import overnight
from overnight.cli.options import parse_set

REFERENCE = {"training.micro_batch": 24, "training.compile": True}


def measure(cache: str, recipe: str, budget: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Runs in a process of its own, so that the peak memory is this recipe's alone."""
    import torch

    from overnight.run import Run

    with tempfile.TemporaryDirectory() as folder:
        options = {"config": "110m", "recipe": recipe, "settings": settings, "procs": 1}
        # The first run pays for compiling, and leaves the timed one a warm cache: the minutes are equal.
        cold = Run(overnight.train(cache, steps=3, out=f"{folder}/cold", **options).run)
        compile_seconds = cold.settings.training.batch_tokens / next(cold.metrics())["tokens_per_second"]
        result = overnight.train(cache, time=budget, out=f"{folder}/run", **options)
        run = Run(result.run)
        windows = [row for row in run.metrics() if "mfu" in row][1:]
        return {
            "recipe": recipe,
            "hardware": run.plan.hardware,
            "torch": torch.__version__,
            "parameters": result.parameters,
            "tokens_per_second": statistics.median(row["tokens_per_second"] for row in windows),
            "mfu": statistics.median(row["mfu"] for row in windows),
            "peak_gigabytes": torch.cuda.max_memory_allocated() / 1e9 if torch.cuda.is_available() else None,
            "first_step_seconds": compile_seconds,
            "train_seconds": result.train_seconds,
            "epochs": result.tokens / run.plan.text.tokens,
            "valid_loss": result.valid_loss,
            "valid_bits_per_byte": result.valid_bits_per_byte,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("--time", default="2m", help="for each recipe")
    parser.add_argument("--set", action="append", metavar="KEY=VALUE")
    arguments = parser.parse_args()
    settings = REFERENCE | parse_set(arguments.set)
    started = time.monotonic()
    cache = overnight.prepare(arguments.source, tokens="200M", config="110m", settings=settings).cache
    for recipe in "portable", "classic":
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            print(
                json.dumps(process.submit(measure, cache, recipe, arguments.time, settings).result()),
                flush=True,
            )
    tests = Path(__file__).parents[1] / "tests/training/test_gpu.py"
    status = subprocess.call([sys.executable, "-m", "pytest", "-q", tests])
    print(f"All of it took {time.monotonic() - started:.0f} s.")
    sys.exit(status)


if __name__ == "__main__":
    main()
