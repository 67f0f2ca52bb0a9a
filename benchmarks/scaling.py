"""Does a sweep's scaling law hold? Fit it to runs of up to a quarter of a budget, then spend the whole budget.

Run `python benchmarks/scaling.py wiki` or `python`. Budgets are in tokens, so the machine's load does not matter.
"""

import argparse
import math
import tempfile
from pathlib import Path

from command import public_data

import overnight
from overnight.comparison.groups import Comparison
from overnight.config import ModelConfig
from overnight.planning.scaling import Prediction
from overnight.run import Run

WIDTHS, TOKENS = [32, 48, 64], [200_000, 400_000, 800_000]
SHAPE = {"data.vocab_size": 1024, "model.layers": 2, "model.heads": 2, "model.context": 64}


def main(text: str, folder: Path) -> None:
    source = public_data("wiki-train.parquet") if text == "wiki" else "python-stdlib"
    vary = {"model.width": WIDTHS, "tokens": TOKENS}
    swept = overnight.sweep(source, vary=vary, settings=SHAPE, procs=1, out=folder / "sweep")
    comparison = Comparison.of_sweep(swept.sweep)
    law = comparison.scaling_law()
    print(f"{law.formula}, {law.error:.2%} from its {len(law.points)} runs", flush=True)

    largest = max(comparison.outcomes, key=lambda outcome: outcome.flops)
    flops, asked = 4 * largest.flops, largest.run.read_config()

    def model_of(width: int) -> ModelConfig:
        return asked.model.replace(width=width, ffn_width=64 * math.ceil(width / 32))

    best = law.best_for(flops).parameters or asked.model.parameters
    models = {
        "best": min(map(model_of, range(16, 144, 16)), key=lambda model: abs(model.parameters - best)),
        "longer": asked.model,
    }
    print(f"For {flops:.2g} FLOPs the law wants {best:,} parameters")
    for name, model in models.items():
        tokens, out = int(flops / model.flops_per_token()), folder / name
        predicted = law.predict(model.parameters, tokens, flops)
        if not Run.is_run(out):
            sizes = {"model.width": model.width, "model.ffn_width": model.ffn_width}
            overnight.train(source, tokens=tokens, settings=SHAPE | sizes, out=out)
        size = f"width {model.width}, {model.parameters:,} parameters, {tokens:,} tokens"
        show(f"{name}: {size}", predicted, Run(out), largest.run)


def show(name: str, predicted: Prediction, run: Run, swept: Run) -> None:
    assert run.plan.text.validation_sha256 == swept.plan.text.validation_sha256
    assert run.result.parameters == predicted.parameters
    score = run.result.valid_bits_per_byte
    print(
        f"{name}: predicted {predicted.bits_per_byte:.4f} ({predicted.low:.4f} to {predicted.high:.4f}),"
        f" measured {score:.4f}, error {predicted.bits_per_byte / score - 1:+.2%}",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", choices=["wiki", "python"])
    parser.add_argument("--out", type=Path, help="Keep the runs here, and reuse them.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        main(arguments.text, arguments.out or Path(temporary))
