"""This finds where fine-tuning beats training from scratch: `python benchmarks/fine_tune_or_not.py`.

The text is this project's own source, tests and docs, which are younger than SmolLM2-135M. Every run is scored on
the same held-out files, on one thread, and costed in the CPU seconds of the whole command.
"""

import argparse
import math
import os
import random
import resource
import statistics
import tempfile
from pathlib import Path
from typing import Any

from command import train

BASE = "HuggingFaceTB/SmolLM2-135M"
PROJECT = Path(__file__).parent.parent
VALID_FILES, VALID_FILE_BYTES = 8, range(2000, 4000)
SHARES = (1 / 16, 1 / 4, 1)


def write_texts(folder: Path) -> dict[float, int]:
    """Write the held-out files, and shares of the rest. Return the bytes of each share."""
    files = sorted(
        file for kind in ("src/**/*.py", "tests/**/*.py", "docs/*.md") for file in PROJECT.glob(kind)
    )
    random.Random(0).shuffle(files)
    valid = [file for file in files if file.stat().st_size in VALID_FILE_BYTES][:VALID_FILES]
    rest = [file for file in files if file not in valid]
    parts = {"valid": valid} | {str(share): rest[: round(share * len(rest))] for share in SHARES}
    for name, part in parts.items():
        (folder / name).mkdir()
        for number, file in enumerate(part):
            (folder / name / f"{number}.txt").write_bytes(file.read_bytes())
    return {share: sum(file.stat().st_size for file in parts[str(share)]) for share in SHARES}


def run(name: str, folder: Path, share: float, *flags: Any, **settings: Any) -> dict[str, Any]:
    def cpu_seconds() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    started = cpu_seconds()
    result = train(folder / str(share), "--valid", folder / "valid", *flags, settings=settings)
    before = f"{score:.3f} -> " if (score := result["valid_bits_per_byte_before"]) else ""
    print(
        f"{name}: {before}{result['valid_bits_per_byte']:.3f} bits per byte on {result['valid_bytes']:,} bytes;"
        f" {result['tokens']:,} tokens, {6 * result['parameters'] * result['tokens']:.1e} FLOPs,"
        f" {cpu_seconds() - started:.0f} CPU seconds",
        flush=True,
    )
    return result


def main(epochs: float, steps: int) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"  # Threads that wait would count as CPU seconds.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sizes = write_texts(folder)
        small = {"model.context": 256, "training.batch_tokens": 512}
        tuned = run("fine-tuned", folder, SHARES[0], "--from", BASE, "--steps", steps, **small)
        run(f"from scratch, {sizes[1]:,} bytes once", folder, 1, "--epochs", 1)
        scores = [
            run(f"from scratch, {size:,} bytes {epochs:g} times", folder, share, "--epochs", epochs)
            for share, size in sizes.items()
        ]
    # A power law with no floor, which flatters training from scratch: the true crossing is at more text.
    slope, intercept = statistics.linear_regression(
        [math.log(size) for size in sizes.values()], [math.log(s["valid_bits_per_byte"]) for s in scores]
    )
    crossing = math.exp((math.log(tuned["valid_bits_per_byte_before"]) - intercept) / slope)
    print(
        f"Extrapolated as bytes^{slope:.3f}, from scratch meets the untouched base at {crossing:,.0f} bytes."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=float, default=8, help="of the runs from scratch")
    parser.add_argument("--steps", type=int, default=8, help="of fine-tuning, with 512 tokens each")
    options = parser.parse_args()
    main(options.epochs, options.steps)
