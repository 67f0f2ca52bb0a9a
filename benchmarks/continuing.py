"""This fine-tunes SmolLM2-135M on Madame Bovary: `python benchmarks/continuing.py [NAME...]`.

Each method gives bits per byte before and after, its peak memory and its speed. `trainer` gives the speed of
`transformers`' Trainer on the work of `full`. Speeds need an idle machine.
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
from command import COMMAND, public_data, set_flags

from overnight.config import ModelConfig, Settings
from overnight.planning.memory import MemoryEstimate, Method, ModelSize
from overnight.run import BaseRecord

MODEL, BOOK = "HuggingFaceTB/SmolLM2-135M", "books/madame-bovary.txt"
SIZES = {"layers": 30, "width": 576, "heads": 9, "kv_heads": 3, "ffn_width": 1536}
BASE = BaseRecord(foreign=True, parameters=134_515_008, vocab_size=49_152)
ROWS, TRAINER_STEPS = 2, 8
METHODS: dict[str, dict[str, Any]] = {
    "full": {"training.replay_share": 0},  # Scores the general text, and mixes none of it in.
    "replay": {"training.replay_share": 0.05},
    "lora": {"training.lora": 16},
    "8-bit-optimizer": {"training.optimizer_bits": 8},
    "8-bit-base": {"training.lora": 16, "training.base_bits": 8},
}


def method(name: str, steps: int, context: int, valid_bytes: int) -> None:
    settings = METHODS[name] | {
        "model.context": context,
        "training.batch_tokens": ROWS * context,
        "training.valid_bytes": valid_bytes,
    }
    arguments = [public_data(BOOK), "--from", MODEL, "--steps", steps, *set_flags(settings)]
    if "training.replay_share" in settings:
        arguments += ["--replay", public_data("wiki-valid.parquet")]
    with tempfile.TemporaryDirectory() as folder:
        metrics = Path(folder, "run/metrics.jsonl")
        command = [*COMMAND, "train", *map(str, arguments), "--out", f"{folder}/run", "--json"]
        process = psutil.Popen(command, stdout=subprocess.PIPE)
        training, overall = _peaks(process, metrics, steps)
        if process.wait():
            sys.exit(f"{name} failed.")
        result = json.load(process.stdout)
        ends = [json.loads(line)["seconds"] for line in metrics.read_text().splitlines()]
    scores = ", ".join(
        f"{text} {result[f'{key}_before']:.4f} -> {result[key]:.4f}"
        for text, key in [("validation", "valid_bits_per_byte"), ("wiki", "general_bits_per_byte")]
        if result[key]
    )
    print(
        f"{name}: {scores} bits per byte after {result['tokens']:,} tokens;"
        f" peak {training / 1e9:.2f} GB in training, {overall / 1e9:.2f} GB with saving,"
        f" {_estimated_bytes(settings, context) / 1e9:.2f} GB estimated;"
        f" {_tokens_per_second(ends, context):.0f} tokens/s, {result['seconds']:.0f} s in all",
        flush=True,
    )


def _estimated_bytes(settings: dict[str, Any], context: int) -> int:
    """What `plan` and `train` reckon with."""
    bits = ("training.optimizer_bits" in settings, "training.base_bits" in settings)
    size = ModelSize.of(ModelConfig.of(Settings(), BASE.vocab_size, context=context, **SIZES), BASE)
    estimate = MemoryEstimate.of(size, Method(settings.get("training.lora"), *bits), "cpu", _our_precision())
    return estimate.state + ROWS * estimate.per_sequence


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


def trainer(context: int) -> None:
    """The same model, batch, precision, optimizer and clipping as `full`."""
    import torch
    import transformers

    ends: list[float] = []

    class Timer(transformers.TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            ends.append(time.perf_counter())

    tokens = TRAINER_STEPS * ROWS * context
    text = public_data(BOOK).read_text("utf-8-sig")[: 8 * tokens]
    ids = transformers.AutoTokenizer.from_pretrained(MODEL)(text).input_ids[:tokens]
    examples = [{"input_ids": row, "labels": row} for row in torch.tensor(ids).view(-1, context)]
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32, use_cache=False)
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            max_steps=TRAINER_STEPS,
            per_device_train_batch_size=ROWS,
            bf16=_our_precision() == "bf16",
            use_cpu=not torch.cuda.is_available(),
            optim="adamw_torch_fused",
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        transformers.Trainer(model, arguments, train_dataset=examples, callbacks=[Timer()]).train()
    print(f"trainer: {_tokens_per_second(ends, context):.0f} tokens/s", flush=True)


def _our_precision() -> str:
    """Asked in another process, because finding the device also tunes the allocator."""
    code = "from overnight.models.device import Device; print(Device.find().precision)"
    return subprocess.check_output([sys.executable, "-c", code], text=True).strip()


def _tokens_per_second(ends: list[float], context: int) -> float:
    """Of the median step."""
    return ROWS * context / statistics.median(later - earlier for earlier, later in itertools.pairwise(ends))


if __name__ == "__main__":
    names = [*METHODS, "trainer"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(names))
    parser.add_argument("--steps", type=int, default=16)
    parser.add_argument("--context", type=int, default=256, help=f"a step takes {ROWS} sequences")
    parser.add_argument("--valid-bytes", type=int, default=8000)
    options = parser.parse_args()
    if unknown := set(options.names) - set(names):
        parser.error(f"there is no {min(unknown)}")
    for name in options.names or names:
        if name == "trainer":
            trainer(options.context)
        else:
            method(name, options.steps, options.context, options.valid_bytes)
