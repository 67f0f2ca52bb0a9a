"""Take a GPU's record: `python benchmarks/gpu.py [--part NAME]... [TEXT...]`.

The parts are in the order of what they tell. Each has a process of its own and 8 minutes, compiling included, and the
first three should take 15 together. Figures are appended to `--out` as they come, and a failure stops no other part.
TEXT defaults to the public Wikipedia file, whose 20M tokens an H100 reads in under a minute: give more if you have it.
"""

import argparse
import dataclasses
import json
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from unittest.mock import patch

import httpx
import psutil
import torch
from command import COMMAND, public_data, set_flags

import overnight
from overnight.diagnosis.synthetic import build_trainer, plan_config, random_batch
from overnight.models.device import Device
from overnight.planning.hardware import Hardware
from overnight.planning.layout import choose_layout
from overnight.run import Run

Figures = dict[str, Any]

PART_SECONDS = 8 * 60
TINY = {"model": {"layers": 2, "width": 32, "heads": 2, "context": 64}, "training.batch_tokens": 512}
# SmolLM2-360M's shape. Its weights are random, since a machine without a network has no others.
BASE = {"num_hidden_layers": 32, "hidden_size": 960, "intermediate_size": 2560, "vocab_size": 49_152}
BASE |= {"num_attention_heads": 15, "num_key_value_heads": 5, "tie_word_embeddings": True}
TINY_BASE = BASE | {"num_hidden_layers": 1, "hidden_size": 120, "intermediate_size": 64, "vocab_size": 2048}
NIGHT = {"training.residual_lr_ratio": 1, "training.soft_tying": False}  # What a long run gets.


@dataclasses.dataclass
class Bench:
    text: list[str]
    small: bool
    folder: Path

    def size(self, full: Any, small: Any) -> Any:
        return small if self.small else full

    @cached_property
    def cache(self) -> str:
        settings = {"data.vocab_size": self.size(32_768, 512)}
        return overnight.prepare(self.text, tokens=self.size("400M", None), settings=settings).cache

    @property
    def model(self) -> dict[str, Any]:
        """Return `110m` as a night trains it."""
        settings = self.size({"preset": "110m"}, TINY) | NIGHT | {"training.compile": not self.small}
        return settings | {"training.valid_bytes": self.size(1_000_000, 2000), "training.bigram_tokens": 0}

    def train(self, source: Any, settings: dict[str, Any], procs: int = 1, **options: Any) -> Figures:
        if torch.cuda.is_available():
            torch.cuda.reset_peak_memory_stats()
        out = tempfile.mkdtemp(dir=self.folder)
        return figures_of(overnight.train(source, out=out, settings=settings, procs=procs, **options))


def figures_of(result: Any) -> Figures:
    run = Run(result.run)
    windows = [row for row in run.metrics() if "mfu" in row]
    kept = ("run", "parameters", "steps", "tokens", "seconds", "train_seconds", "valid_bits_per_byte")
    return {name: getattr(result, name) for name in kept} | {
        "epochs": round(result.tokens / run.require_plan().epoch_tokens, 2),
        "tokens_per_second": statistics.median(row["tokens_per_second"] for row in windows[1:]),
        "mfu": statistics.median(row["mfu"] for row in windows[1:]),
        "peak_bytes": torch.cuda.max_memory_allocated() if torch.cuda.is_available() else None,
    }


def doctor(bench: Bench) -> Iterator[Figures]:
    """Run the doctor, and the tests that need a GPU. The doctor's timing is left to the next part."""
    result = overnight.doctor(quick=True, settings={"training.compile": not bench.small})
    yield {"checks": [dataclasses.asdict(check) for check in result.checks], "versions": result.versions}
    tests = Path(__file__).parents[1] / "tests/training/test_gpu.py"
    subprocess.run([sys.executable, "-m", "pytest", "-q", tests], check=True)
    assert all(check.ok for check in result.checks), "the doctor found a fault"


def speed(bench: Bench) -> Iterator[Figures]:
    """Time `110m`. The target on an H100 is 550k tokens/s, and llm.c's quoted figure is 468k."""
    yield bench.train(bench.cache, bench.model, steps=bench.size(200, 20))


def automatic(bench: Bench) -> Iterator[Figures]:
    """Train for five minutes with all choices automatic, with a kill halfway, and set it beside the plan."""
    seconds, out = bench.size(300, 25), bench.folder / "run"
    settings = {"training.checkpoint_every": bench.size("100s", 20)}
    plan = overnight.plan(bench.text, time=seconds, measure=True, settings=settings)
    command = [*COMMAND, "train", *bench.text, "--time", f"{seconds}s", "--out", str(out), "--procs", "1"]
    with subprocess.Popen([*command, *set_flags(settings)]) as process:
        while process.poll() is None and not list(out.glob("checkpoints/step-*")):
            time.sleep(0.2)
        process.kill()
    result = overnight.resume(out, procs=1)
    rows = list(Run(out).metrics())
    figures = figures_of(result)
    yield figures | {
        "resumed_at": [row["step"] for row in rows if row.get("resumed")],
        "share_of_time": round(result.seconds / seconds, 3),
        "planned_parameters": plan.parameters,
        "tokens_against_plan": round(result.tokens / plan.tokens, 3),
        "peak_against_plan": figures["peak_bytes"] and round(figures["peak_bytes"] / plan.memory_bytes, 3),
    }
    assert [row["step"] for row in rows] == list(range(1, result.steps + 1)), "steps were lost or repeated"
    assert any(row.get("resumed") for row in rows), "the run ended before its kill"


def recipe(bench: Bench) -> Iterator[Figures]:
    """Give each change of the recipe the seconds of steps that the night's own recipe takes for 22M tokens."""
    changes = {
        "none": {},
        "soft tying": {"training.soft_tying": True},
        "residual_lr_ratio": {"training.residual_lr_ratio": 0.15},
        "no smear": {"model.smear": False},
        "sampled softmax": {"training.softmax_samples": bench.size(8192, 64)},
    }
    steps, own_speed = bench.size(225, 12), None
    for name, change in changes.items():
        # Counting the steps from a short trial leaves compiling and scoring out of the comparison.
        trial = bench.train(bench.cache, bench.model | change, steps=bench.size(30, 11))["tokens_per_second"]
        own_speed = own_speed or trial
        afforded = max(2, round(steps * trial / own_speed))
        yield {"change": name} | bench.train(bench.cache, bench.model | change, steps=afforded)


def tuning(bench: Bench) -> Iterator[Figures]:
    """Time LoRA on text and on packed conversations, with and without FlashAttention, and then `serve`."""
    import transformers

    text, dolly = public_data("wiki-valid.parquet"), public_data("chat/dolly-15k.jsonl.gz")
    base, cache = bench.folder / "base", overnight.prepare(text, settings={"data.vocab_size": 2000}).cache
    config = transformers.LlamaConfig(**bench.size(BASE, TINY_BASE), bos_token_id=None, eos_token_id=None)
    transformers.LlamaForCausalLM(config).bfloat16().save_pretrained(base)
    (base / "tokenizer.json").write_bytes(Path(cache, "tokenizer.json").read_bytes())
    context, rows = bench.size((1024, 16), (256, 2))
    settings = {"model.context": context, "training.batch_tokens": rows * context}
    settings |= {"training.compile": not bench.small, "training.valid_bytes": 2000}
    options = {"base": base, "lora": 16, "steps": bench.size(40, 2)}
    yield {"case": "LoRA on text"} | bench.train(text, settings, **options)
    options["documents"] = bench.size(None, 50)
    yield {"case": "packed conversations"} | (tuned := bench.train(dolly, settings, **options))
    with patch("overnight.training.trainer.has_varlen_attention", return_value=False):
        yield {"case": "packed conversations, dense mask"} | bench.train(dolly, settings, **options)

    server = overnight.serve(tuned["run"], port=0, wait=False)

    def complete(seed: int) -> int:
        body = {"model": server.models[0], "prompt": "The", "max_tokens": bench.size(100, 4), "seed": seed}
        reply = httpx.post(f"{server.url}/v1/completions", json=body, timeout=PART_SECONDS, trust_env=False)
        return reply.raise_for_status().json()["usage"]["completion_tokens"]

    complete(0)
    for clients in (1, 8):
        started = time.perf_counter()
        with ThreadPoolExecutor(clients) as pool:
            rate = sum(pool.map(complete, range(clients))) / (time.perf_counter() - started)
        yield {"case": "serve", "clients": clients, "tokens_per_second": round(rate, 1)}
    server.close()


def profile(bench: Bench) -> Iterator[Figures]:
    """List the kernels that take most of `110m`'s step."""
    device = Device.find()
    config = plan_config(bench.model, bench.size(32_768, 512), compiled=not bench.small)
    layout = choose_layout(
        config, None, Hardware(device.name, device.kind, device.precision, device.memory, 1)
    )
    trainer, batch = build_trainer(config, layout, device), random_batch(config, device.where)
    for _ in range(3):
        trainer.train_step(batch, 1.0, 0.5, want_norm=False)
    with torch.profiler.profile() as profiler:
        trainer.train_step(batch, 1.0, 0.5, want_norm=False)
        device.synchronize()
    own = "self_device_time_total" if device.kind == "cuda" else "self_cpu_time_total"
    events = [each for each in profiler.key_averages() if each.device_type.name.lower() == device.kind]
    events.sort(key=lambda each: -getattr(each, own))
    kernels = [(each.key[:90], each.count, round(getattr(each, own) / 1000, 2)) for each in events[:40]]
    yield {"micro_batch": trainer.micro_batch, "calls_and_milliseconds": kernels}


def ranks(bench: Bench) -> Iterator[Figures]:
    """Time `110m` on all the GPUs together, at a night's batch, against one."""
    count = bench.size(torch.cuda.device_count(), 2)
    if count < 2:
        yield {"skipped": "it needs two GPUs"}
        return
    settings = bench.model | {"training.batch_tokens": bench.size(2**19, 512)}
    for procs in (1, count):
        yield {"ranks": procs} | bench.train(bench.cache, settings, procs, steps=bench.size(40, 11))


PARTS: dict[str, Callable[[Bench], Iterator[Figures]]] = {
    part.__name__: part for part in (doctor, speed, automatic, recipe, tuning, profile, ranks)
}


def record(out: Path, part: str, figures: Figures) -> None:
    line = json.dumps({"part": part} | figures)
    print(line, flush=True)
    with out.open("a") as file:
        file.write(line + "\n")


def run_here(part: str, arguments: argparse.Namespace) -> None:
    text = arguments.text or [str(public_data(f"wiki-{'valid' if arguments.small else 'train'}.parquet"))]
    about = {"device": Device.find().name, "torch": torch.__version__}
    with tempfile.TemporaryDirectory() as folder:
        for figures in PARTS[part](Bench(text, arguments.small, Path(folder))):
            record(arguments.out, part, about | figures)


def run_apart(part: str, arguments: argparse.Namespace) -> bool:
    """Return whether the part passed. A hang or a crash of CUDA ends only its process."""
    options = ["--out", str(arguments.out), *(["--small"] if arguments.small else []), *arguments.text]
    started = time.monotonic()
    with psutil.Popen([sys.executable, __file__, "--here", "--part", part, *options]) as process:
        try:
            outcome = f"exit status {status}" if (status := process.wait(PART_SECONDS - 5)) else "passed"
        except psutil.TimeoutExpired:
            for each in *process.children(recursive=True), process:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
            outcome = "out of time"
    record(arguments.out, part, {"outcome": outcome, "seconds": round(time.monotonic() - started)})
    return outcome == "passed"


def main() -> None:
    listed = "\n".join(f"  {name:<11}{part.__doc__}" for name, part in PARTS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=listed, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("text", nargs="*")
    parser.add_argument("--part", action="append", choices=PARTS, help="by default, all")
    parser.add_argument("--out", type=Path, default=Path("gpu.jsonl"))
    parser.add_argument("--small", action="store_true", help="tiny sizes, to try the script on a CPU")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not arguments.here:
        passed = [run_apart(part, arguments) for part in arguments.part or PARTS]
        sys.exit(not all(passed))
    try:
        run_here(arguments.part[0], arguments)
    except Exception:
        record(arguments.out, arguments.part[0], {"error": traceback.format_exc(limit=-3)})
        raise


if __name__ == "__main__":
    main()
