"""This measures chat tuning: `python benchmarks/chat.py NAME...`.

dolly   SmolLM2-135M on 1,000 rows of Dolly: its validation loss, and how many answers end by themselves.
faq     SmolLM2-135M-Instruct on 50 invented facts, or `--rows`: its right answers, as asked and paraphrased.
rates   The validation loss at several multiples of the default learning rate, for `--base` and `--rows`.
trl     Trained tokens per CPU second, and the validation loss, against TRL's SFTTrainer. It needs `trl`.
"""

import argparse
import csv
import gzip
import json
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from typing import Any

from command import public_data

import overnight
from overnight.data.tokenizer.chat import CHATML_WITH_TAGS
from overnight.reporter import Task
from overnight.run import Run

BASE, INSTRUCT = "HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT, TRL_RATE = 1024, 2e-4
PARAPHRASES = [
    "Tell me the name of {}'s mayor.",
    "In what year did {} come into being?",
    "What river does {} lie on?",
    "What is the number of bridges in {}?",
    "Name the most ancient inn in {}.",
]


def dolly_rows(longest: float = float("inf")) -> list[list[dict[str, str]]]:
    """Return the conversations of up to `longest` characters, in a fixed random order."""
    with gzip.open(public_data("chat/dolly-15k.jsonl.gz"), "rt", encoding="utf-8") as file:
        rows = [json.loads(line) for line in file]
    random.Random(0).shuffle(rows)
    pairs = [
        (f"{row['instruction'].strip()}\n\n{row['context']}".strip(), row["response"].strip()) for row in rows
    ]
    return [exchange(*pair) for pair in pairs if len("".join(pair)) <= longest]


def exchange(question: str, answer: str) -> list[dict[str, str]]:
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


def write(path: Path, conversations: list[Any]) -> Path:
    path.write_text(
        "".join(json.dumps({"messages": each}) + "\n" for each in conversations), encoding="utf-8"
    )
    return path


def answers_of(run: str, questions: list[str], tokens: int, **sampled: float) -> list[tuple[str, bool]]:
    """Return each answer, greedy unless `sampled`, and whether it ended by itself."""
    from overnight.models.answering import Reply
    from overnight.models.engine import Engine
    from overnight.models.generation import Sampling, generate_together

    engine, choice = Engine.load(run), sampled or {"temperature": 0}
    replies = [
        Reply(engine, [{"role": "user", "content": each}], Sampling(tokens, seed=seed, **choice))
        for seed, each in enumerate(questions)
    ]
    texts = generate_together(replies, Task())
    return [(text, reply.finish_reason == "stop") for text, reply in zip(texts, replies, strict=True)]


def dolly(folder: Path, options: argparse.Namespace) -> None:
    rows = dolly_rows()
    source = write(folder / "dolly.jsonl", rows[:1000])
    result = overnight.train(source, base=BASE, epochs=options.epochs or 1, out=folder / "dolly")
    print(
        f"dolly: {result.valid_bits_per_byte_before:.3f} -> {result.valid_bits_per_byte:.3f} bits per byte",
        flush=True,
    )
    seen = {row[0]["content"] for row in rows[:1000]}
    unseen = (row[0]["content"] for row in rows[1000:] if row[0]["content"] not in seen)
    questions = [each for each in unseen if len(each) <= 50 and each.endswith("?")][: options.valid]
    for name, model, sampled in [
        ("greedy answers", result.run, {}),
        ("penalised greedy answers", result.run, {"temperature": 0, "frequency_penalty": 0.3}),
        ("sampled answers", result.run, {"temperature": 0.8, "top_p": 0.95}),
        (f"greedy answers of {INSTRUCT}", INSTRUCT, {}),
    ]:
        ended = sum(ended for _, ended in answers_of(model, questions, 256, **sampled))
        print(f"dolly: {ended} of {len(questions)} {name} end within 256 tokens", flush=True)


def invented_facts() -> list[tuple[str, str, str, str]]:
    """Return questions, their answers, the words of each answer that no model can know, and paraphrases."""
    choose, facts = random.Random(0), []

    def word() -> str:
        return "".join(choose.choice("bdfgklmnprstvz") + choose.choice("aeiou") for _ in range(3)).title()

    for town in (word() for _ in range(10)):
        for (question, answer, fact), paraphrase in zip(
            [
                ("Who is the mayor of {}?", "The mayor is {}.", word()),
                ("When was {} founded?", "It was founded in {}.", str(choose.randint(1100, 1900))),
                ("Which river runs through {}?", "The {} runs through it.", word()),
                ("How many bridges does {} have?", "It has {} bridges.", str(choose.randint(10, 99))),
                ("What is the oldest inn of {} called?", "It is called the {}.", word()),
            ],
            PARAPHRASES,
            strict=True,
        ):
            facts.append((question.format(town), answer.format(fact), fact, paraphrase.format(town)))
    return facts


def faq(folder: Path, options: argparse.Namespace) -> None:
    facts, epochs = invented_facts()[: options.rows], options.epochs or 8
    with (folder / "faq.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("question", "answer"), *(fact[:2] for fact in facts)])
    result = overnight.train(folder / "faq.csv", base=INSTRUCT, epochs=epochs, out=folder / "faq")
    for kind, column in ("as asked", 0), ("paraphrased", 3):
        answers = answers_of(result.run, [fact[column] for fact in facts], 24)
        right = sum(fact[2] in text and ended for fact, (text, ended) in zip(facts, answers, strict=True))
        print(f"faq: {right} of {len(facts)} right {kind} after {epochs:g} epochs, {result.steps} steps")


def rates(folder: Path, options: argparse.Namespace) -> None:
    rows = dolly_rows(options.longest)
    source, valid = (
        write(folder / "train.jsonl", rows[: options.rows or 300]),
        write(folder / "valid.jsonl", rows[-options.valid :]),
    )
    default = None
    for factor in [1, *options.factors]:
        settings = {"training.learning_rate": default and default * factor, "training.eval_every": 10**9}
        out = folder / f"rate-{factor}"
        result = overnight.train(
            source, valid=valid, base=options.base, epochs=options.epochs or 1, out=out, settings=settings
        )
        config = Run(out).settings
        default = default or config.training.learning_rate
        print(
            f"rates: {config.training.learning_rate:.2g} gives {result.valid_bits_per_byte_before:.4f} ->"
            f" {result.valid_bits_per_byte:.4f} bits per byte, {result.steps} steps, context {config.model.context}",
            flush=True,
        )
        shutil.rmtree(out)


def trl(folder: Path, options: argparse.Namespace) -> None:
    """Both get one model, template, mask, batch and peak rate, and each its own process."""
    from huggingface_hub import snapshot_download

    files = ["*config.json", "tokenizer.json", "special_tokens_map.json", "model.safetensors"]
    model = shutil.copytree(snapshot_download(INSTRUCT, allow_patterns=files), folder / "model")
    (model / "chat_template.jinja").write_text(CHATML_WITH_TAGS)
    rows = dolly_rows(3500)  # None is cut, which the two would do by different rules.
    write(folder / "train.jsonl", rows[: options.rows or 80])
    valid = write(folder / "valid.jsonl", rows[-options.valid :])
    for name in ("ours", "trl"):
        subprocess.run([sys.executable, __file__, "--worker", name, str(folder)], check=True)
    for row in overnight.evaluate([folder / "ours", folder / "trl"], texts=[str(valid)]).results:
        if row.metric == "loss":
            print(f"trl: {Path(row.model).name} has a validation loss of {row.value:.4f}")


def worker(name: str, folder: Path) -> None:
    steps = (_our_steps if name == "ours" else _trl_steps)(folder)[1:]  # The first is slow in both.
    speed = sum(tokens for tokens, _ in steps) / sum(seconds for _, seconds in steps)
    median = statistics.median(seconds for _, seconds in steps)
    print(
        f"trl: {name} trains {speed:.1f} targets per CPU second; {len(steps) + 1} steps, median {median:.2f} s",
        flush=True,
    )


def _our_steps(folder: Path) -> list[tuple[int, float]]:
    from overnight.training.trainer import Trainer

    steps, real = [], Trainer.train_step

    def timed(trainer: Trainer, batch: Any, *arguments: Any, **keywords: Any) -> Any:
        started, result = time.process_time(), real(trainer, batch, *arguments, **keywords)
        steps.append((int(batch.mask.sum()), time.process_time() - started))
        return result

    Trainer.train_step = timed
    settings = {
        "model.context": CONTEXT,
        "training.batch_tokens": CONTEXT,
        "training.learning_rate": TRL_RATE,
    }
    settings["data.valid_size"] = 0
    overnight.train(
        folder / "train.jsonl", base=folder / "model", epochs=1, out=folder / "ours", settings=settings
    )
    return steps


def _trl_steps(folder: Path) -> list[tuple[int, float]]:
    """Gradient checkpointing is off, which is its quickest."""
    import datasets
    import transformers
    from trl import SFTConfig, SFTTrainer

    targets, times = [], []

    class Timer(transformers.TrainerCallback):
        def on_step_begin(self, *_: Any, **__: Any) -> None:
            times.append(time.process_time())

        on_step_end = on_step_begin

    class Counting(SFTTrainer):
        def training_step(self, model: Any, inputs: Any, *arguments: Any, **keywords: Any) -> Any:
            targets.append(int((inputs["labels"] != -100).sum()))
            return super().training_step(model, inputs, *arguments, **keywords)

    config = SFTConfig(
        str(folder / "trl"),
        num_train_epochs=1,
        per_device_train_batch_size=1,
        max_length=CONTEXT,
        packing=True,
        assistant_only_loss=True,
        learning_rate=TRL_RATE,
        bf16=True,
        use_cpu=True,
        gradient_checkpointing=False,
        model_init_kwargs={"dtype": "float32"},
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    rows = datasets.Dataset.from_list([json.loads(line) for line in (folder / "train.jsonl").open()])
    trainer = Counting(str(folder / "model"), config, train_dataset=rows, callbacks=[Timer()])
    trainer.train()
    trainer.save_model()
    return list(zip(targets, [end - start for start, end in pairwise(times)][::2], strict=True))


if __name__ == "__main__":
    benchmarks = {each.__name__: each for each in (dolly, faq, rates, trl)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--epochs", type=float)
    parser.add_argument("--base", default=INSTRUCT)
    parser.add_argument("--rows", type=int, help="conversations to train on")
    parser.add_argument("--valid", type=int, default=40, help="conversations to score, or questions to ask")
    parser.add_argument("--longest", type=float, default=float("inf"), help="characters in a conversation")
    parser.add_argument("--factors", type=float, nargs="*", default=[1 / 3, 3])
    parser.add_argument("--worker", nargs=2, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.worker:
        worker(given.worker[0], Path(given.worker[1]))
    elif unknown := set(given.names) - set(benchmarks):
        parser.error(f"there is no {min(unknown)}")
    for each in given.names:
        with tempfile.TemporaryDirectory() as temporary:
            benchmarks[each](Path(temporary), given)
