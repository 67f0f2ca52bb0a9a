"""`python benchmarks/sampling.py speed`, on an idle machine, or `python benchmarks/sampling.py perplexity [MODEL]`.

`speed` races `transformers`' `generate` on the exported model. `perplexity` needs llama.cpp on the PATH, and so does
`smear`, which times an export of `110m` with and without the layer that token smear adds.
`precision [MODEL]` scores a text as the engine generates.
"""

import argparse
import math
import os
import subprocess
import tempfile
import time
from pathlib import Path

from command import public_data

import overnight

PROMPT, TOKENS, ROUNDS = "ROMEO:\nBut soft, what light", 100, 6
SMALL = {"model.layers": 4, "model.width": 256, "model.context": 256, "data.vocab_size": 4096}
# Speed does not depend on what the weights have learned.
BARELY_TRAINED = {"model.context": 256, "training.batch_tokens": 256, "training.valid_bytes": 300}


def speed(folder: Path) -> None:
    models = {
        "4 layers of 256": {"settings": SMALL | BARELY_TRAINED},
        "20m": {"config": "20m", "settings": BARELY_TRAINED},
    }
    for name, options in models.items():
        result = overnight.train(public_data("shakespeare.txt"), steps=1, out=folder / name, **options)
        exported = overnight.export_model(result.run, hf=folder / f"{name} exported").path
        for temperature in (0, 0.8):
            ours, theirs = _race(result.run, exported, temperature)
            print(
                f"{name}, {result.parameters:,} parameters, temperature {temperature}:"
                f" {ours:.0f} tokens/s, generate {theirs:.0f}: {ours / theirs:.2f} times"
            )


def _race(run: str, exported: str, temperature: float) -> tuple[float, float]:
    """The best round of each, in tokens per second."""
    import transformers

    model, stock = overnight.load(run), transformers.AutoModelForCausalLM.from_pretrained(exported)
    tokenizer = transformers.AutoTokenizer.from_pretrained(exported)
    drawing = (
        {"do_sample": True, "temperature": temperature, "top_p": 0.95, "top_k": None} if temperature else {}
    )

    def ours() -> int:
        return len(model.samples(PROMPT, 1, max_tokens=TOKENS, temperature=temperature)[0].ids)

    def theirs() -> int:
        inputs = tokenizer(PROMPT, return_tensors="pt")
        written = stock.generate(**inputs, max_new_tokens=TOKENS, **drawing)[0, inputs.input_ids.size(1) :]
        tokenizer.decode(written)
        return len(written)

    best = {ours: 0.0, theirs: 0.0}
    for _ in range(ROUNDS):
        for write in best:
            started = time.perf_counter()
            best[write] = max(best[write], write() / (time.perf_counter() - started))
    return best[ours], best[theirs]


def perplexity(folder: Path, model: str | None) -> None:
    """On the end of Shakespeare, which a run on that file holds out."""
    text = public_data("shakespeare.txt")
    model = model or overnight.train(text, steps=150, out=folder / "run", settings=SMALL).run
    (folder / "text.txt").write_bytes(text.read_bytes()[-12_000:])
    for dtype in ("f32", "f16", "bf16", "q8_0"):
        file = overnight.export_model(model, gguf=folder / f"{dtype}.gguf", dtype=dtype)
        command = ["llama-perplexity", "-m", file.path, "-f", folder / "text.txt", "-c", "256", "-t", "1"]
        # The last chunk's running figure: the closing line is sometimes lost when the program exits.
        output = subprocess.run([*command, "-b", "256"], capture_output=True, text=True, check=True).stdout
        figure = output.rpartition("]")[2].partition(",")[0]
        print(f"{dtype}: {file.bytes / 1e6:.1f} MB, perplexity {figure} over {output.count(']')} chunks")


def precision(folder: Path, model: str | None) -> None:
    """Bits per byte as the engine decodes, token by token, against the exact model's and against int8's."""
    import torch

    from overnight.models.decoder import Span
    from overnight.models.engine import Engine

    engine = Engine.load(model or "HuggingFaceTB/SmolLM2-135M-Instruct")
    exact, decoder = engine.exact.model, engine._decoder
    ids = engine.tokenizer.encode(public_data("books/moby-dick.txt").read_text("utf-8")[60_000:65_000])[:513]
    cache, size = decoder.new_cache(len(ids)), len(engine.tokenizer.decode(ids[1:]).encode())

    def rounded(rows: torch.Tensor) -> torch.Tensor:
        """A scale for each row of the weights and for each token is the best case for int8 products."""
        scales = rows.abs().amax(-1, keepdim=True) / 127
        return (rows / scales).round() * scales

    with torch.no_grad():
        logits = {"exact": exact.logits(exact.hidden(torch.tensor([ids[:-1]])))[0]}
        logits["engine"] = torch.cat(
            [decoder([Span(ids[:end], end - 1, end, cache)]) for end in range(1, len(ids))]
        )
        for block in exact.transformer_blocks():
            for layer in (each for each in block.modules() if isinstance(each, torch.nn.Linear)):
                layer.weight.copy_(rounded(layer.weight))
                layer.register_forward_pre_hook(lambda _, inputs: rounded(inputs[0]))
        logits["int8 blocks"] = exact.logits(exact.hidden(torch.tensor([ids[:-1]])))[0]
    for name, rows in logits.items():
        nats = torch.nn.functional.cross_entropy(rows, torch.tensor(ids[1:]), reduction="sum").item()
        print(f"{name}: {nats / math.log(2) / size:.6f} bits per byte")


def smear(folder: Path) -> None:
    """CPU seconds of llama.cpp on one thread, the best of a few turns. The weights are untrained."""
    from overnight.config import ModelConfig, load_settings
    from overnight.data.cache import TokenCache
    from overnight.export.gguf import write_gguf
    from overnight.models.device import Device
    from overnight.models.gpt import GPT
    from overnight.models.loading import LoadedModel

    overnight.prepare(public_data("shakespeare.txt"), out=folder / "cache", settings={"data.vocab_size": 512})
    tokenizer = TokenCache.open(folder / "cache").tokenizer
    for on in (True, False):
        config = ModelConfig.of(load_settings("110m", {"model.smear": on}), 32_768, kv_heads=12)
        write_gguf(
            LoadedModel(GPT(config), tokenizer, Device.find("cpu", "fp32")), "110m", "f16", folder / f"{on}"
        )
    for work, options in {"reading 512 tokens": "-p 512 -n 0", "writing 128": "-p 0 -n 128"}.items():
        best = {True: math.inf, False: math.inf}
        for on in [True, False] * 3:
            started = sum(os.times()[2:4])
            command = ["llama-bench", "-m", str(folder / f"{on}"), "-t", "1", "-r", "1", "--no-warmup"]
            subprocess.run([*command, *options.split()], capture_output=True, check=True)
            best[on] = min(best[on], sum(os.times()[2:4]) - started)
        print(f"{work}: {best[True]:.2f} s against {best[False]:.2f} s, {best[True] / best[False]:.3f} times")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "perplexity", "precision", "smear"])
    parser.add_argument(
        "model", nargs="?", help="for perplexity, where by default a small run is trained, and precision"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.what in ("perplexity", "precision"):
            {"perplexity": perplexity, "precision": precision}[options.what](Path(scratch), options.model)
        else:
            {"speed": speed, "smear": smear}[options.what](Path(scratch))
