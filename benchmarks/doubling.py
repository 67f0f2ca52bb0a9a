"""The doubling race: `python benchmarks/doubling.py TEXT`. Twice the epochs should never give a worse model.

It trains on the file's first `--bytes` with all choices automatic, and scores the `--valid` bytes that follow.
It fails if a run is worse than a shorter one by more than `--noise` bits per byte.
"""

import argparse
import math
import sys
import tempfile
import time
from pathlib import Path

import overnight
from overnight.run import Run


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a file in UTF-8")
    parser.add_argument("--bytes", type=int, default=100_000)
    parser.add_argument("--valid", type=int, default=30_000)
    parser.add_argument("--epochs", type=float, nargs="+", default=[2, 4, 8, 16, 32, 64])
    parser.add_argument("--from", dest="base", help="a model to fine-tune")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--noise", type=float, default=0.02)
    options = parser.parse_args(arguments)
    text, end = options.text.read_bytes(), options.bytes + options.valid
    if len(text) < end:
        sys.exit(f"{options.text} has {len(text):,} bytes, and the race needs {end:,}.")
    best, worse = math.inf, []
    with tempfile.TemporaryDirectory() as folder:
        train, valid = Path(folder, "train.txt"), Path(folder, "valid.txt")
        for path, part in (train, text[: options.bytes]), (valid, text[options.bytes : end]):
            path.write_bytes(part.decode(errors="ignore").encode())  # A cut may fall inside a character.
        settings = {"training.seed": options.seed, "training.valid_bytes": options.valid}
        for epochs in sorted(options.epochs):
            started, out = time.process_time(), Path(folder, f"run-{epochs:g}")
            result = overnight.train(
                train, valid=valid, base=options.base, epochs=epochs, out=out, settings=settings
            )
            model, score = Run(out).read_config().model, result.valid_bits_per_byte
            assert score is not None
            print(
                f"{epochs:g} epochs: {score:.3f} bits per byte, {model.layers} x {model.width},"
                f" {result.sources[0].epochs:.1f} epochs trained, {time.process_time() - started:.0f} CPU seconds",
                flush=True,
            )
            if score > best + options.noise:
                worse.append(f"{epochs:g}")
            best = min(best, score)
    if worse:
        sys.exit(f"A shorter run beat those of {', '.join(worse)} epochs.")


if __name__ == "__main__":
    main()
