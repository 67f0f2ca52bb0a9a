"""What an export's precision costs: `python benchmarks/exports.py quantizing [MODEL]`, or `rounding`.

`python benchmarks/exports.py memory MODEL` shows the memory that each format takes.

`quantizing` needs llama.cpp on the PATH. Without a MODEL it trains a small one.
"""

import math
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import gguf
import psutil
import torch
from command import COMMAND, public_data

import overnight
from overnight.models.device import Device
from overnight.models.loading import LoadedModel, load_model
from overnight.models.pretrained import Pretrained

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMALL = {"model.layers": 2, "model.width": 256, "model.context": 256, "data.vocab_size": 1024}
WINDOW = 256


def windows(loaded: LoadedModel, size: int) -> list[str]:
    """Cut the end of Shakespeare, which a run on that file holds out, into texts that fit a context."""
    ids = loaded.tokenizer.encode(public_data("shakespeare.txt").read_text()[-size:])
    return [
        loaded.tokenizer.decode(ids[at : at + WINDOW - 8]).strip() for at in range(0, len(ids), WINDOW - 8)
    ]


def bits_per_byte(loaded: LoadedModel, scored: list[tuple[torch.Tensor, torch.Tensor]]) -> float:
    nats = sum(
        torch.nn.functional.cross_entropy(logits[:-1], ids[1:], reduction="sum") for ids, logits in scored
    )
    return (
        float(nats) / math.log(2) / sum(len(loaded.tokenizer.decode(ids[1:]).encode()) for ids, _ in scored)
    )


@torch.no_grad()
def in_torch(loaded: LoadedModel, texts: list[str]) -> float:
    rows = [torch.tensor(loaded.tokenizer.encode(text)) for text in texts]
    return bits_per_byte(
        loaded, [(ids, loaded.model.logits(loaded.model.hidden(ids[None]))[0]) for ids in rows]
    )


def in_llama_cpp(file: str, text: str) -> tuple[torch.Tensor, torch.Tensor]:
    options = ["-p", text, "--no-escape", "-c", str(WINDOW), "-t", "1", "--output", f"{file}.logits"]
    subprocess.run(["llama-results", "-m", file, *options], capture_output=True, check=True)
    found = {each.name: torch.tensor(each.data) for each in gguf.GGUFReader(f"{file}.logits").tensors}
    return found["tokens"].long(), found["logits"].view(len(found["tokens"]), -1)


def exact(model: str | Path) -> LoadedModel:
    return load_model(model, Device.find("cpu", "fp32"))


def quantizing(folder: Path, model: str | None = None) -> None:
    if model is None:
        model = overnight.train(
            public_data("shakespeare.txt"), tokens="500k", out=folder / "run", settings=SMALL
        ).run
    loaded = exact(model)
    texts = windows(loaded, 4000 if isinstance(loaded.model, Pretrained) else 12_000)
    print(f"fp32 in torch: {in_torch(loaded, texts):.4f} bits per byte")
    for dtype in ("f16", "q8_0", "q4_k_m", "q4_0"):
        file = overnight.export_model(model, gguf=folder / f"{dtype}.gguf", dtype=dtype)
        score = bits_per_byte(loaded, [in_llama_cpp(file.path, text) for text in texts])
        print(f"{dtype}: {file.bytes / 1e6:.2f} MB, {score:.4f} bits per byte", flush=True)


def rounding(folder: Path) -> None:
    """Tune a bf16 base a very little, and see how much of that is left in bf16."""
    settings = {
        "model.context": 128,
        "training.batch_tokens": 128,
        "training.learning_rate": 2e-5,
        "data.valid_size": 0,
    }
    (text := folder / "text.txt").write_text(public_data("shakespeare.txt").read_text()[:20_000])
    run = overnight.train(text, base=SMOL, steps=8, out=folder / "run", settings=settings).run
    loaded = exact(run)
    texts = windows(loaded, 2000)
    print(f"tuned, in fp32: {in_torch(loaded, texts):.4f} bits per byte")
    loaded.model.bfloat16().float()
    loaded.model.model.get_decoder().rotary_emb = (base := exact(SMOL)).model.model.get_decoder().rotary_emb
    print(f"rounded to the nearest: {in_torch(loaded, texts):.4f}")
    print(f"exported: {in_torch(exact(overnight.export_model(run, hf=folder / 'model').path), texts):.4f}")
    print(f"the base: {in_torch(base, texts):.4f}")


def memory(folder: Path, model: str) -> None:
    """Pages that are mapped from files are not counted, since the system takes them back when it needs them."""
    for options in (["--gguf", folder / "model.gguf"], ["--hf", folder / "model"]):
        process, peak = psutil.Popen([*COMMAND, "export", model, *options]), 0
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, (used := process.memory_info()).rss - used.shared)
                seconds = sum(process.cpu_times()[:2])
            time.sleep(0.05)
        print(f"{options[0]}: {peak / 1e9:.2f} GB, {seconds:.0f} CPU seconds", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        {"quantizing": quantizing, "rounding": rounding, "memory": memory}[sys.argv[1]](
            Path(scratch), *sys.argv[2:]
        )
