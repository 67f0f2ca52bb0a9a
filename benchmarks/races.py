"""The CPU races of docs/performance.md. Run one with `python benchmarks/races.py NAME`, on an idle machine."""

import argparse
import itertools
import json
import statistics
import subprocess
import tempfile
import time
from typing import Any

import numpy as np
from command import COMMAND, COMMON_SETTINGS, public_data, train

SHAKESPEARE_LOSS = 1.88
WIKI_SHAPE = {
    "data.vocab_size": 2048,
    "model.layers": 2,
    "model.width": 128,
    "model.heads": 2,
    "model.ffn_width": 384,
    "model.context": 256,
    "training.batch_tokens": 2048,
}


def shakespeare() -> None:
    """Time to a validation loss of 1.88, against nanoGPT's CPU recipe."""
    import baselines
    import torch

    path = public_data("shakespeare.txt")
    ids = torch.from_numpy(np.unique(np.frombuffer(path.read_bytes(), np.uint8), return_inverse=True)[1])
    seconds, loss = baselines.train_gpt2(*ids.tensor_split([int(0.9 * len(ids))]))
    print(f"GPT-2 class: loss {loss:.3f} after {seconds:.1f} s")
    for budget in itertools.count(8, 2):
        ours = train(path, "--tokenizer", "char", "--time", f"{budget}s", settings={"model.context": 64})
        ratio = seconds / ours["train_seconds"]
        print(
            f"--time {budget}s: loss {ours['valid_loss']:.3f} after {ours['train_seconds']:.1f} s, 1/{ratio:.1f}"
        )
        if ours["valid_loss"] <= SHAKESPEARE_LOSS:
            return


def _bought(result: dict[str, Any]) -> str:
    return (
        f"{result['valid_bits_per_byte']:.3f} bits per byte, {result['tokens']:,} tokens,"
        f" {result['train_seconds']:.1f} s of steps in {result['wall']:.1f} s"
    )


def _recipes(*source: Any) -> None:
    for recipe, budget in ("portable", "1m"), ("classic", "3m"):
        result = train(*source, "--recipe", recipe, "--time", budget)
        waits = [row["data_wait"] for row in result["metrics"] if "data_wait" in row]
        print(
            f"{recipe} --time {budget}: {_bought(result)},"
            f" MFU {statistics.median(row['mfu'] for row in result['metrics'] if 'mfu' in row):.0%},"
            f" loading {statistics.mean(waits):.1%} of a step"
        )


def _wiki() -> list[Any]:
    return [public_data("wiki-train.parquet"), "--valid", public_data("wiki-valid.parquet")]


def recipes_wiki() -> None:
    """`portable` in one minute against `classic` in three, all choices automatic."""
    _recipes(*_wiki())


def recipes_python() -> None:
    """The same on Python source, on which nothing was tuned."""
    _recipes("python-stdlib")


def recipes_books() -> None:
    """The same on three novels in three languages, on which nothing was tuned."""
    _recipes(
        *(public_data(f"books/{name}.txt") for name in ("moby-dick", "madame-bovary", "journey-to-the-west"))
    )


def _neighbours(budget: str) -> None:
    chosen = train(*_wiki(), "--time", budget)
    model, training = chosen["settings"].model, chosen["settings"].training
    # Each keeps all else as it was chosen, except that a new size or batch brings the learning rates that suit it.
    kept = {f"model.{name}": value for name, value in model} | {
        "data.vocab_size": chosen["settings"].data.vocab_size
    }
    kept |= {
        f"training.{name}": getattr(training, name)
        for name in ("batch_tokens", "bigram_tokens", "softmax_samples")
    }
    scores = {}
    for name, factor in itertools.product(("size", "batch", "rate"), (0.5, 2)):
        width = 16 * round(model.width * factor**0.5 / 16)
        change = {
            "size": {"model.width": width, "model.ffn_width": width * model.ffn_width // model.width},
            "batch": {"training.batch_tokens": int(training.batch_tokens * factor)},
            "rate": {"training.learning_rate": training.learning_rate * factor},
        }[name]
        scores[f"{name} x{factor}"] = train(*_wiki(), "--time", budget, settings=kept | change)[
            "valid_bits_per_byte"
        ]
    ours = chosen["valid_bits_per_byte"]
    print(", ".join(f"{name} {score:.3f}" for name, score in scores.items()))
    print(
        f"Automatic: {ours:.3f} bits per byte, {ours / min(scores.values()) - 1:+.1%} from the best neighbour"
    )


def neighbours_30s() -> None:
    """The automatic choice against its size, batch and learning rate, each halved and doubled."""
    _neighbours("30s")


def neighbours_2m() -> None:
    """The same with two minutes."""
    _neighbours("2m")


def _budgets(source: list[Any], budgets: list[str]) -> None:
    for budget in budgets:
        command = [*COMMAND, "plan", *map(str, source), "--time", budget, "--measure", "--json"]
        predicted = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)["tokens"]
        result = train(*source, "--time", budget)
        print(
            f"--time {budget}: {_bought(result)};"
            f" predicted {predicted:,}: {predicted / result['tokens'] - 1:+.0%}"
        )


def budgets_wiki() -> None:
    """What three budgets buy, and the tokens that `plan --measure` predicts for each."""
    _budgets(_wiki(), ["30s", "1m", "2m"])


def budgets_python() -> None:
    """The same for a minute on Python source."""
    _budgets(["python-stdlib"], ["1m"])


def _techniques(budget: str) -> None:
    for name, settings in (
        ("with", {}),
        ("without", {"training.bigram_tokens": 0, "training.softmax_samples": 0}),
    ):
        result = train(*_wiki(), "--time", budget, settings=settings)
        print(f"--time {budget}, {name}: {_bought(result)}", flush=True)


def techniques_1m() -> None:
    """A minute with and without bigram initialisation and the sampled softmax. All other choices are automatic."""
    _techniques("1m")


def techniques_400s() -> None:
    """The same in two thirds of ten minutes."""
    _techniques("400s")


def techniques_20m() -> None:
    """The same in two thirds of half an hour."""
    _techniques("20m")


def _wiki_race(recipe: str, steps: int) -> dict[str, Any]:
    """The first 2,500 articles, scored on the first 131,072 validation tokens."""
    import overnight
    from overnight.data.cache import TokenCache

    source, valid = public_data("wiki-train.parquet"), public_data("wiki-valid.parquet")
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/cache"
        overnight.prepare(source, valid=valid, documents=2500, out=path, settings={"data.vocab_size": 2048})
        cache = TokenCache.open(path)
        ids = [token for text in cache.validation_documents() for token in cache.tokenizer.encode(text)]
        scored = {"training.valid_bytes": len(cache.tokenizer.decode(ids[:131_072]).encode())}
        result = train(path, "--recipe", recipe, "--steps", steps, settings=WIKI_SHAPE | scored)
    print(f"{recipe}, {steps} steps: {result['valid_bits_per_byte']:.3f} bits per byte")
    return result


def wiki() -> None:
    """Bits per byte in 1,200 steps, and the time of a step against stock Qwen3's with torch's Muon."""
    import baselines
    import torch

    rows = torch.randint(2048, (8, 257))
    # The quicker precision of the two, before and after, so that drift cannot favour us.
    stock = min(baselines.seconds_per_step(baselines.qwen3(bf16), rows, 30) for bf16 in (True, False))
    ours = _wiki_race("portable", 1200)["train_seconds"] / 1200
    stock = min(stock, baselines.seconds_per_step(baselines.qwen3(bf16=True), rows))
    print(f"A step: ours {ours * 1e3:.1f} ms, stock {stock * 1e3:.1f} ms, ratio {ours / stock:.2f}")


def classic_loss() -> None:
    """`classic` in the wiki race. Nothing is timed."""
    for steps in 1200, 2400, 3600:
        _wiki_race("classic", steps)


def classic_step() -> None:
    """A step of `classic` against one of nanoGPT's CPU recipe, at its shape."""
    import baselines
    import torch

    shape = {"model.layers": 4, "model.width": 128, "model.heads": 4, "model.context": 64}
    # Three matrices of 344 hold as many weights as GPT-2's two of 512.
    shape |= {"model.ffn_width": 344, "training.batch_tokens": 768}
    arguments = [public_data("shakespeare.txt"), "--tokenizer", "char", "--recipe", "classic", "--steps", 200]
    stock = baselines.seconds_per_step(baselines.gpt2(65)[1], torch.randint(65, (12, 65)), 150)
    ours = train(*arguments, settings=shape)["train_seconds"] / 200
    print(f"A step: ours {ours * 1e3:.1f} ms, stock {stock * 1e3:.1f} ms, ratio {ours / stock:.2f}")


def step_cost() -> None:
    """CPU seconds of a step of `portable` against the first release's, in turns, at the token race's sizes."""
    import token_race

    from overnight.diagnosis.synthetic import build_trainer, plan_config, random_batch
    from overnight.models.device import Device
    from overnight.planning.layout import Layout

    device = Device.find("cpu", None)
    for size, turns in ("small", 30), ("large", 10):
        shape = token_race.shape(token_race.SIZES[size][0])
        configs = [plan_config(shape | each, 2048, False) for each in ({}, token_race.FIRST_RELEASE)]
        trainers = [build_trainer(each, Layout(each.batch_rows, False, False), device) for each in configs]
        rows, seconds = random_batch(configs[0], device.where), np.zeros((turns, 2))
        for turn, which in np.ndindex(seconds.shape):
            started = time.process_time()
            trainers[which].train_step(rows, 0.1, 0.5, want_norm=False)
            seconds[turn, which] = time.process_time() - started
        now, then = 1e3 * np.median(seconds, 0)
        print(
            f"{size}: {now:.0f} ms against {then:.0f} ms, ratio {np.median(seconds[:, 0] / seconds[:, 1]):.3f}"
        )


def start_up() -> None:
    """How long `--help` takes."""
    timings = []
    for _ in range(9):
        started = time.perf_counter()
        subprocess.run([*COMMAND, "--help"], check=True, capture_output=True)
        timings.append(time.perf_counter() - started)
    print(f"--help: {statistics.median(timings):.2f} s")


if __name__ == "__main__":
    races = [
        shakespeare,
        recipes_wiki,
        recipes_python,
        recipes_books,
        neighbours_30s,
        neighbours_2m,
        budgets_wiki,
        budgets_python,
        techniques_1m,
        techniques_400s,
        techniques_20m,
        wiki,
        classic_loss,
        classic_step,
        step_cost,
        start_up,
    ]
    by_name = {race.__name__.replace("_", "-"): race for race in races}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=by_name)
    parser.add_argument("--seed", type=int, help="of all our runs")
    arguments = parser.parse_args()
    if arguments.seed is not None:
        COMMON_SETTINGS["training.seed"] = arguments.seed
    for name in arguments.names:
        print(f"{name}: {by_name[name].__doc__}", flush=True)
        by_name[name]()
