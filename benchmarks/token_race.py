"""The race at equal FLOPs of docs/performance.md: bits per byte from one text, shape and amount of arithmetic.

    python benchmarks/token_race.py small --seeds 3 --vary model.smear=true,false
    python benchmarks/token_race.py large --vocab-size 4096 --softmax-samples 0

It is a `sweep`, so nothing is timed, and with `--out` it can be stopped, resumed and extended.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import torch
from command import public_data

import overnight
from overnight.comparison.summary import SweepResult
from overnight.config import RunConfig
from overnight.data.cache import TokenCache
from overnight.data.layout import is_cache
from overnight.diagnosis.synthetic import plan_config
from overnight.models.gpt import GPT
from overnight.models.loading import load_model
from overnight.run import Run

WIDTH, CONTEXT, BATCH = 128, 128, 2048
# SwiGLU's three matrices hold no more weights than nanochat's two, which are four widths wide.
FFN_WIDTH = 336
# Layers, and the FLOPs with which nanochat reads 8 tokens for each weight of its blocks, at a vocabulary of 4,096.
SIZES = {"small": (2, 1.86e13), "large": (4, 5.45e13)}
TARGET_SHARE = 0.8
# `portable` as it was then.
FIRST_RELEASE = {
    "model.embedding_norm": False,
    "model.smear": False,
    "model.attention_scale": 1.0,
    "training.normuon": False,
    "training.residual_lr_ratio": 1.0,
    "training.soft_tying": False,
    "training.warmup_steps": 0,
    "training.head_weight_decay": 0.0,
    "training.z_loss": 0.0,
}


def shape(layers: int) -> dict[str, Any]:
    return {
        "model.layers": layers,
        "model.width": WIDTH,
        "model.heads": 2,
        "model.ffn_width": FFN_WIDTH,
        "model.context": CONTEXT,
        "training.batch_tokens": BATCH,
        "training.bigram_tokens": 0,  # It would learn from text whose FLOPs are not counted.
        "training.valid_bytes": 250_000,
        "training.eval_every": 10**6,
    }


def step_flops(config: RunConfig) -> int:
    """Count as nanochat does, and add a sampled target's own row and soft tying's product. Optimizers are free."""
    model, training = config.model, config.training
    rows = training.softmax_samples and training.softmax_samples + 1
    tying = training.soft_tying * 6 * model.vocab_size * model.width**2
    return training.batch_tokens * model.flops_per_token(rows) + tying


def text_options(text: str, vocab_size: int) -> dict[str, Any]:
    if is_cache(Path(text)):
        return {"data.sources": text}
    if text == "wiki":
        sources: Any = str(public_data("wiki-train.parquet"))
        valid = str(public_data("wiki-valid.parquet"))
        return {"data.sources": sources, "data.valid": valid, "data.vocab_size": vocab_size}
    books = ("moby-dick", "madame-bovary", "journey-to-the-west")
    sources = [str(public_data(f"books/{name}.txt")) for name in books] if text == "books" else text
    return {"data.sources": sources, "data.vocab_size": vocab_size}


@torch.no_grad()
def drift(run: Run) -> str:
    """What grows in a long run: the largest logit on some of its text, and the embedding's rows before their norm."""
    model = load_model(run.path).model
    assert isinstance(model, GPT)
    tokens = TokenCache.open(run.require_plan().text.cache).first_tokens(8 * CONTEXT)
    logits = model.logits(model.hidden(torch.tensor(tokens.tolist(), device=model.device).view(8, -1)))
    rows = model.embedding.weight.square().mean(1).sqrt()
    return (
        f"largest logit {logits.abs().max():.1f}, embedding RMS {rows.mean():.1f}, at most {rows.max():.1f}"
    )


def race(arguments: argparse.Namespace, out: Path) -> None:
    layers, flops = SIZES[arguments.size]
    settings = shape(layers) | {"training.softmax_samples": arguments.softmax_samples}
    settings |= {"training.soft_tying": not arguments.softmax_samples}
    if arguments.first_release:
        settings |= FIRST_RELEASE
    text = text_options(arguments.text, arguments.vocab_size)
    vocab_size = text.get("data.vocab_size") or TokenCache.open(arguments.text).vocab_size
    steps = int(arguments.share * flops / step_flops(plan_config(settings, vocab_size, False)))
    settings |= text | {"budget.steps": steps}
    vary = dict(each.split("=", 1) for each in arguments.vary)
    for key in vary:
        settings.pop("budget.steps" if key == "steps" else key, None)
    sources = settings.pop("data.sources")
    result = overnight.sweep(
        sources, out=out, vary=vary, seeds=arguments.seeds, settings=settings, procs=arguments.procs
    )
    assert isinstance(result, SweepResult)
    for row in result.results:
        scores = ", ".join(f"{score:.4f}" for score in row.scores)
        run = Run(row.runs[0])
        config = run.read_config()
        share = config.budget.steps * step_flops(config) / flops  # What is varied may cost more or less.
        print(
            f"{row.settings}: {scores} bits per byte in {share:.2f} of the FLOPs; {drift(run)}", *row.problems
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("size", choices=SIZES)
    parser.add_argument("--text", default="wiki", help="wiki, books, python-stdlib or a token cache")
    parser.add_argument("--share", type=float, default=TARGET_SHARE, help="of nanochat's FLOPs")
    parser.add_argument("--vocab-size", type=int, default=8192)
    parser.add_argument(
        "--softmax-samples", type=int, default=512, help="0 for the full softmax, as on a GPU"
    )
    parser.add_argument("--vary", action="append", default=[], metavar="KEY=A,B")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--first-release", action="store_true", help="train `portable` as it was then")
    parser.add_argument("--procs", type=int, help="runs side by side")
    parser.add_argument("--out", type=Path)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        race(given, given.out or Path(scratch, "sweep"))
