"""The doubling race: `python benchmarks/doubling.py DATA`. Twice the budget should never give a worse model.

FILE    Trains on the file's first `--bytes`, and scores the `--valid` bytes that follow.
dolly   Tunes on `--rows` short conversations of Dolly, and then scores `--held-out` others, which the run never sees.
faq     Tunes on `--rows` invented facts. The score is the share of wrong answers to paraphrases.

All choices are automatic. The race fails if a run is worse than a shorter one by more than `--noise`.
"""

import argparse
import math
import sys
import tempfile
import time
from pathlib import Path

import chat

import overnight
from overnight.run import Run


def write_data(folder: Path, options: argparse.Namespace) -> tuple[Path, Path | None]:
    """Return the files to train on and to score."""
    if options.data == "faq":
        facts = chat.invented_facts()[: options.rows]
        return chat.write(folder / "faq.jsonl", [chat.exchange(*fact[:2]) for fact in facts]), None
    if options.data == "dolly":
        rows = chat.dolly_rows(400)
        valid = chat.write(folder / "valid.jsonl", rows[-options.held_out :])
        return chat.write(folder / "train.jsonl", rows[: -options.held_out][: options.rows]), valid
    text, end = Path(options.data).read_bytes(), options.bytes + options.valid
    if len(text) < end:
        sys.exit(f"{options.data} has {len(text):,} bytes, and the race needs {end:,}.")
    train, valid = folder / "train.txt", folder / "valid.txt"
    for path, part in (train, text[: options.bytes]), (valid, text[options.bytes : end]):
        path.write_bytes(part.decode(errors="ignore").encode())  # A cut may fall inside a character.
    return train, valid


def wrong_paraphrases(run: str, rows: int) -> float:
    facts = chat.invented_facts()[:rows]
    answers = chat.answers_of(run, [fact[3] for fact in facts], 24)
    right = sum(fact[2] in text and ended for fact, (text, ended) in zip(facts, answers, strict=True))
    return 1 - right / len(facts)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", help="a file in UTF-8, dolly or faq")
    parser.add_argument("--bytes", type=int, default=100_000)
    parser.add_argument("--valid", type=int, default=30_000)
    parser.add_argument("--rows", type=int, default=200)
    parser.add_argument("--held-out", type=int, default=200)
    budgets = parser.add_mutually_exclusive_group()
    budgets.add_argument("--epochs", type=float, nargs="+", default=[2, 4, 8, 16, 32, 64])
    budgets.add_argument("--time", type=float, nargs="+", metavar="SECONDS")
    parser.add_argument("--from", dest="base", help="a model to fine-tune")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--noise", type=float, default=0.02)
    options = parser.parse_args(arguments)
    unit, best, worse = "time" if options.time else "epochs", math.inf, []
    settings = {"training.seed": options.seed, "training.valid_bytes": options.valid}
    with tempfile.TemporaryDirectory() as folder:
        train, valid = write_data(Path(folder), options)
        for amount in sorted(getattr(options, unit)):
            started, out = time.process_time(), Path(folder, f"run-{amount:g}")
            budget = {"time": f"{amount:g}s"} if options.time else {"epochs": amount}
            # Few users have conversations to validate on, so the run may not lean on any.
            given = None if options.data == "dolly" else valid
            result = overnight.train(
                train, valid=given, base=options.base, out=out, settings=settings, **budget
            )
            if given:
                score = result.valid_bits_per_byte
            elif valid:
                rows = overnight.evaluate(out, texts=valid).results
                score = next(row.value for row in rows if row.metric == "bits_per_byte")
            else:
                score = wrong_paraphrases(result.run, options.rows)
            assert score is not None
            model = Run(out).read_config().model
            print(
                f"--{unit} {amount:g}: {score:.3f}, {model.layers} x {model.width},"
                f" {result.sources[0].epochs:.1f} epochs trained, {time.process_time() - started:.0f} CPU seconds",
                flush=True,
            )
            if score > best + options.noise:
                worse.append(f"{amount:g}")
            best = min(best, score)
    if worse:
        sys.exit(f"A shorter run beat those of --{unit} {', '.join(worse)}.")


if __name__ == "__main__":
    main()
