"""Continued pretraining of SmolLM2-135M on Madame Bovary: `python benchmarks/continuing.py [NAME...]`.

Each method gives bits a byte before and after, and its peak memory. `speed` needs an idle machine.
"""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from command import COMMAND, public_data, set_flags, train

MODEL = "HuggingFaceTB/SmolLM2-135M"
CONTEXT, BATCH = 256, 512
SHAPE = {"model.context": CONTEXT, "training.batch_tokens": BATCH}
METHODS: dict[str, dict[str, Any]] = {
    "full": {"training.replay_share": 0},  # Scores the general text, and mixes none of it in.
    "replay": {"training.replay_share": 0.05},
    "lora": {"training.lora": 16},
    "8-bit-optimizer": {"training.optimizer_bits": 8},
    "8-bit-base": {"training.lora": 16, "training.base_bits": 8},
}


def method(name: str, steps: int, valid_bytes: int) -> None:
    settings = SHAPE | METHODS[name] | {"training.valid_bytes": valid_bytes}
    arguments = [public_data("books/madame-bovary.txt"), "--from", MODEL, "--steps", steps]
    if "training.replay_share" in settings:
        arguments += ["--replay", public_data("wiki-valid.parquet")]
    with tempfile.TemporaryDirectory() as folder:
        command = [*COMMAND, "train", *map(str, arguments), *set_flags(settings), "--out", f"{folder}/run"]
        process = psutil.Popen([*command, "--json"], stdout=subprocess.PIPE)
        training, overall = _peaks(process, Path(folder, "run/metrics.jsonl"), steps)
        if process.wait():
            sys.exit(f"{name} failed.")
        result = json.load(process.stdout)
    line = (
        f"{name}: held-out {result['valid_bits_per_byte_before']:.4f} -> {result['valid_bits_per_byte']:.4f}"
    )
    if result["general_bits_per_byte"]:
        line += (
            f", wiki {result['general_bits_per_byte_before']:.4f} -> {result['general_bits_per_byte']:.4f}"
        )
    print(f"{line} bits a byte; peak {training / 1e9:.2f} GB in training, {overall / 1e9:.2f} GB with saving")


def _peaks(process: psutil.Popen, metrics: Path, steps: int) -> tuple[int, int]:
    """Of the memory that is the process's own: the system can drop pages that are mapped from files."""
    training = overall = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            memory = process.memory_info()
            overall = max(overall, memory.rss - memory.shared)
        if not metrics.exists() or metrics.read_bytes().count(b"\n") < steps:
            training = overall
        time.sleep(0.05)
    return training, overall


def speed(steps: int = 8) -> None:
    """The median step of each trainer: the same model, batch, precision, optimizer and clipping."""
    import torch
    import transformers

    from overnight.models.device import _fast_precision

    book = public_data("books/madame-bovary.txt")
    rows = train(book, "--from", MODEL, "--steps", steps, settings=SHAPE | {"training.valid_bytes": 300})[
        "metrics"
    ]
    ours = _tokens_a_second([row["seconds"] for row in rows])

    ends: list[float] = []

    class Timer(transformers.TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            ends.append(time.perf_counter())

    ids = transformers.AutoTokenizer.from_pretrained(MODEL)(book.read_text("utf-8-sig")[:60_000]).input_ids
    sequences = torch.tensor(ids[: steps * BATCH]).view(-1, CONTEXT)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            max_steps=steps,
            per_device_train_batch_size=BATCH // CONTEXT,
            bf16=_fast_precision(device) == "bf16",
            use_cpu=device.type == "cpu",
            optim="adamw_torch_fused",
            save_strategy="no",
            disable_tqdm=True,
        )
        model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32, use_cache=False)
        examples = [{"input_ids": row, "labels": row} for row in sequences]
        transformers.Trainer(model, arguments, train_dataset=examples, callbacks=[Timer()]).train()
    theirs = _tokens_a_second(ends)
    print(f"speed: {ours:.0f} tokens/s, Trainer {theirs:.0f}: {ours / theirs:.2f} times")


def _tokens_a_second(ends: list[float]) -> float:
    return BATCH / statistics.median(later - earlier for earlier, later in itertools.pairwise(ends))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join([*METHODS, "speed"]))
    parser.add_argument("--steps", type=int, default=16)
    parser.add_argument("--valid-bytes", type=int, default=8000)
    options = parser.parse_args()
    for name in options.names or [*METHODS, "speed"]:
        speed() if name == "speed" else method(name, options.steps, options.valid_bytes)
