"""This measures DPO with SmolLM2-135M-Instruct: `python benchmarks/preferences.py NAME...`.

loss    The loss of three steps on one batch in fp32, against TRL's DPOTrainer. It needs `trl`.
trl     Pairs per CPU second against that trainer's defaults, and peak memory against tuning on the chosen answers.
rates   What one epoch learns of a preference for brief answers, at the default learning rate and at `--rates`.
style   The same for a wording of answers, and whether they stay right. `--tiny` first trains a base of two layers.
"""

import argparse
import json
import random
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import pairwise, product
from pathlib import Path
from typing import Any

from chat import INSTRUCT, dolly_rows

import overnight
from overnight.run import Run

SHORT_SAMPLES = {"training.prompt": "Hi", "training.eval_every": 10**9}
SAME_STEPS = {
    "model.context": 256,
    "training.batch_tokens": 256,
    "training.precision": "fp32",
    "training.learning_rate": 2e-6,
    "training.schedule": "constant",
    "training.warmup_ratio": 0,
    "training.betas": "0.9,0.999",
    "training.weight_decay": 0,
    "training.grad_clip": 1,
}

ASKED = ("What number comes after {}?", "Which number follows {}?", "What is {} plus one?", "Add one to {}.",
         "Name the number after {}.", "What is one more than {}?")  # fmt: skip
LIKED = ("Sure, it is {1}.", "Sure, that makes {1}.")
DISLIKED = ("The number after {0} is {1}.", "The answer is {1}.", "{0} + 1 = {1}")


def write(path: Path, pairs: list[tuple[str, str, str]]) -> Path:
    rows = (dict(zip(("prompt", "chosen", "rejected"), pair, strict=True)) for pair in pairs)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def mismatched(count: int, longest: float) -> list[tuple[str, str, str]]:
    """Return Dolly's questions, each with its own answer and that of the next."""
    rows = pairwise(dolly_rows(longest)[: count + 1])
    return [(question["content"], own["content"], other["content"]) for (question, own), (_, other) in rows]


def rates(folder: Path, options: argparse.Namespace) -> None:
    pairs = [
        (question["content"], brief[0], answer["content"])
        for question, answer in dolly_rows(options.longest)
        if (brief := re.match(r"[^\n]{20,}?[a-z]\.(?=\s)", answer["content"]))
    ]
    source, valid = (
        write(folder / "train.jsonl", pairs[: options.rows]),
        write(folder / "valid.jsonl", pairs[-20:]),
    )
    for rate in options.rates:
        out, settings = folder / "run", SHORT_SAMPLES | {"training.learning_rate": rate or None}
        result = overnight.train(source, valid=valid, base=INSTRUCT, epochs=1, out=out, settings=settings)
        print(f"rates: {_learned(result)}", flush=True)
        shutil.rmtree(out)


def style(folder: Path, options: argparse.Namespace) -> None:
    draw, base = random.Random(0), INSTRUCT
    cases = draw.sample(list(product(ASKED, range(10, 99))), 6 * 89)

    def pair(asked: str, number: int) -> tuple[str, str, str]:
        liked, disliked = (draw.choice(each).format(number, number + 1) for each in (LIKED, DISLIKED))
        return asked.format(number), liked, disliked

    pairs, few = [pair(*case) for case in cases], cases[-10:]
    if options.tiny:  # It gives a liked answer one time in five.
        rows = [pair(*case) for case in 4 * cases]
        rows = [{"question": row[0], "answer": row[1 + (draw.random() > 0.2)]} for row in rows]
        (folder / "base.jsonl").write_text("\n".join(map(json.dumps, rows)))
        size = {"model.layers": 2, "model.width": options.tiny, "model.context": 128, "data.vocab_size": 512}
        base = overnight.train(folder / "base.jsonl", epochs=4, out=folder / "base", settings=size).run

    def answers(model: str | Path) -> str:
        loaded = overnight.load(model)
        said = [loaded.chat(asked.format(number), temperature=0, max_tokens=20).text for asked, number in few]
        right = sum(str(number + 1) in each for each, (_, number) in zip(said, few, strict=True))
        return (
            f"{right} of {len(few)} right, {sum(each.startswith('Sure') for each in said)} liked: {said[:3]}"
        )

    print(f"style: the base: {answers(base)}", flush=True)
    valid = write(folder / "valid.jsonl", pairs[-20:])
    for count, epochs, rate in product(options.pairs, options.epochs, options.rates):
        out, settings = folder / "run", SHORT_SAMPLES | {"training.learning_rate": rate or None}
        source = write(folder / "train.jsonl", pairs[:count])
        result = overnight.train(source, valid=valid, base=base, epochs=epochs, out=out, settings=settings)
        print(f"style: {count} pairs, {epochs} epochs at {_learned(result)}; {answers(out)}", flush=True)
        shutil.rmtree(out)


def _learned(result: Any) -> str:
    return (
        f"{Run(Path(result.run)).settings.training.learning_rate:.2g}, {result.steps} steps:"
        f" loss {result.valid_loss:.3f}, accuracy {result.preference_accuracy_before:.0%}"
        f" -> {result.preference_accuracy:.0%}, reward accuracy {result.reward_accuracy:.0%},"
        f" chosen answers {result.valid_bits_per_byte_before:.3f}"
        f" -> {result.valid_bits_per_byte:.3f} bits per byte"
    )


def loss(folder: Path, options: argparse.Namespace) -> None:
    write(folder / "train.jsonl", mismatched(3, 120))
    for name in ("ours", "trl"):
        print(f"loss: {name} {in_process(name, folder, 'same')['losses']}", flush=True)


def trl(folder: Path, options: argparse.Namespace) -> None:
    """The seconds are those of the reference and of every step, without loading or saving."""
    write(folder / "train.jsonl", mismatched(options.rows, options.longest))
    for name in ("ours", "tuning", "trl"):
        found = in_process(name, folder, "fp32" if options.fp32 else "defaults")
        speed = f"{found['pairs'] / found['seconds']:.3f} pairs per CPU second, " * (name != "tuning")
        print(f"trl: {name}: {speed}{found['megabytes']:,.0f} MB at the peak", flush=True)


def in_process(name: str, folder: Path, manner: str) -> dict[str, Any]:
    subprocess.run([sys.executable, __file__, "--worker", name, str(folder), manner], check=True)
    return json.loads((folder / "found.json").read_text())


def worker(name: str, folder: Path, manner: str) -> None:
    found = _trl(folder, manner) if name == "trl" else _ours(folder, name, manner == "same")
    found["megabytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    (folder / "found.json").write_text(json.dumps(found))


def _ours(folder: Path, name: str, same: bool) -> dict[str, Any]:
    from overnight.training.reference import ReferencePass
    from overnight.training.trainer import Trainer

    found = {"seconds": 0.0, "pairs": 0}

    def timed(real: Any) -> Any:
        def call(owner: Any, first: Any, *arguments: Any, **keywords: Any) -> Any:
            started, result = time.process_time(), real(owner, first, *arguments, **keywords)
            found["seconds"] += time.process_time() - started
            found["pairs"] += int(first.count) if isinstance(owner, Trainer) else 0
            return result

        return call

    Trainer.train_step, ReferencePass.run = timed(Trainer.train_step), timed(ReferencePass.run)
    settings = (
        SHORT_SAMPLES | {"data.valid_size": 0, "training.valid_bytes": 1} | (SAME_STEPS if same else {})
    )
    if name == "tuning":
        settings["data.conversations"] = True
    budget = {"steps": 3} if same else {"epochs": 1}
    overnight.train(folder / "train.jsonl", base=INSTRUCT, out=folder / name, settings=settings, **budget)
    return found | {"losses": [row["loss"] for row in Run(folder / name).metrics()]}


def _trl(folder: Path, manner: str) -> dict[str, Any]:
    """TRL gets the prompts in the template's words and adds the end token, so both score the same tokens."""
    import datasets
    import transformers
    from trl import DPOConfig, DPOTrainer

    tokenizer = transformers.AutoTokenizer.from_pretrained(INSTRUCT)
    rows = [json.loads(line) for line in (folder / "train.jsonl").open()]
    for row in rows:
        messages = [{"role": "user", "content": row["prompt"]}]
        row["prompt"] = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    changes: dict[str, Any] = {} if manner == "defaults" else {"bf16": False}
    if manner == "same":
        changes |= {
            "max_steps": 3,
            "learning_rate": 2e-6,
            "lr_scheduler_type": "constant",
            "gradient_checkpointing": False,
        }
    config = DPOConfig(
        str(folder / "trl"),
        num_train_epochs=1,
        use_cpu=True,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        **changes,
    )
    trainer = DPOTrainer(INSTRUCT, args=config, train_dataset=datasets.Dataset.from_list(rows))
    started = time.process_time()
    trainer.train()
    losses = [round(row["loss"], 5) for row in trainer.state.log_history if "loss" in row]
    return {"seconds": time.process_time() - started, "pairs": len(rows), "losses": losses}


if __name__ == "__main__":
    benchmarks = {each.__name__: each for each in (loss, trl, rates, style)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--rows", type=int, default=24, help="pairs to train on")
    parser.add_argument("--pairs", type=int, nargs="*", default=[50, 500], help="the same, for `style`")
    parser.add_argument("--epochs", type=int, nargs="*", default=[1, 3], help="for `style`")
    parser.add_argument("--tiny", type=int, metavar="WIDTH", help="for `style`")
    parser.add_argument("--longest", type=float, default=400, help="characters in a question with its answer")
    parser.add_argument("--rates", type=float, nargs="*", default=[0, 1e-6], help="0 is the default")
    parser.add_argument(
        "--fp32", action="store_true", help="spare TRL its bf16, which many CPUs only emulate"
    )
    parser.add_argument("--worker", nargs=3, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.worker:
        worker(given.worker[0], Path(given.worker[1]), given.worker[2])
    elif unknown := set(given.names) - set(benchmarks):
        parser.error(f"there is no {min(unknown)}")
    for each in given.names:
        with tempfile.TemporaryDirectory() as temporary:
            benchmarks[each](Path(temporary), given)
