"""Whether the layer that an export adds for token smear makes it fragile in other people's programs.

    python benchmarks/token_race.py small --share 0.19 --vary model.smear=true,false --out race
    python benchmarks/smear.py race/smear-*

It tunes each run's export on a novel in `transformers`, and quantises it with llama.cpp.
"""

import argparse
import math
import re
import subprocess
import tempfile
from pathlib import Path

import peft
import pyarrow.parquet as pq
import torch
import transformers
from command import public_data

import overnight

CONTEXT, STEPS, ROWS, WINDOWS = 128, 150, 2, 64
# The learning rate, and whether to use LoRA. The first is the default of `transformers`' Trainer.
TUNINGS = [(5e-5, False), (1e-3, False), (1e-3, True)]


def tune(export: Path, rate: float, lora: bool) -> str:
    """Return the loss on a passage before and after AdamW on those before it, and what is left of the smear."""
    torch.manual_seed(0)
    model = stock = transformers.AutoModelForCausalLM.from_pretrained(export, attn_implementation="eager")
    text = public_data("books/moby-dick.txt").read_text("utf-8")[30_000:330_000]
    ids = torch.tensor(transformers.AutoTokenizer.from_pretrained(export)(text, verbose=False).input_ids)
    rows = ids[: len(ids) // CONTEXT * CONTEXT].view(-1, CONTEXT)
    valid = rows[-32:]
    with torch.no_grad():
        before = model(valid, labels=valid).loss
    if lora:
        model = peft.get_peft_model(model, peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear"))
    optimizer = torch.optim.AdamW(model.parameters(), rate, fused=True)
    for step, batch in enumerate(rows[torch.randperm(STEPS * ROWS)].split(ROWS)):
        optimizer.param_groups[0]["lr"] = rate * (1 - step / STEPS)
        model(batch, labels=batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    with torch.no_grad():
        after = stock(valid, labels=valid, output_attentions=True)
    previous = after.attentions[0].diagonal(-1, 2, 3).mean()
    return f"loss {before:.4f} to {after.loss:.4f}; layer 0 gives the previous token {previous:.2%}"


def llama_loss(file: Path, text: Path) -> float:
    command = ["llama-perplexity", "-m", file, "-f", text, "-c", CONTEXT, "-b", CONTEXT, "-t", 1]
    output = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True).stdout
    # Each window adds its running figure. The last few are sometimes lost when the program exits.
    return math.log(float(re.findall(rf"\[{WINDOWS}\]([\d.]+),", output)[0]))


def quantise(exact: Path) -> str:
    text, small = exact.with_name("valid.txt"), exact.with_name("q4_0.gguf")
    articles = pq.read_table(public_data("wiki-valid.parquet"))["text"].to_pylist()
    text.write_text("\n".join(articles)[:50_000], "utf-8")
    # q4_0 needs rows that are multiples of 32, which those of the race's down projections are not.
    command = ["llama-quantize", "--tensor-type", "ffn_down=f16", exact, small, "q4_0", "1"]
    subprocess.run(command, capture_output=True, check=True)
    return f"loss {llama_loss(exact, text):.4f} in f16, and {llama_loss(small, text):.4f} in q4_0"


def examine(run: Path, folder: Path) -> None:
    overnight.export_model(run, hf=folder / "hf")
    for rate, lora in TUNINGS:
        print(
            f"{run.name}, {'LoRA' if lora else 'all weights'} at {rate:g}: {tune(folder / 'hf', rate, lora)}"
        )
    overnight.export_model(run, gguf=folder / "f16.gguf")
    print(f"{run.name}: {quantise(folder / 'f16.gguf')}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", nargs="+", type=Path)
    for given in parser.parse_args().runs:
        with tempfile.TemporaryDirectory() as scratch:
            examine(given, Path(scratch))
