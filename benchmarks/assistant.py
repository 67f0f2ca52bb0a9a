"""This measures assistants: `python benchmarks/assistant.py NAME BUDGET`, such as `handbook --time 10m`.

handbook  25 invented facts, asked in other words; questions to decline; 50 general questions, against the base.
faq       The same facts as an FAQ, asked in the same other words.
xquad     XQuAD's first 20 paragraphs, asked without them, against the base with the best of them by BM25.

The handbooks and their questions are model-written. Choose defaults on `--text tuning`, and report on the other.
Any further option goes to `overnight train`.
"""

import argparse
import csv
import gzip
import json
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from command import COMMAND, public_data

from overnight.evaluation.grading import grade_words
from overnight.models.answering import Reply
from overnight.models.engine import Engine
from overnight.models.generation import Sampling, generate_together
from overnight.teaching.languages import is_declining
from overnight.teaching.passages import cut
from overnight.teaching.words import Bm25, stems

BASE, TEACHER = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"
HANDBOOKS = Path(__file__).parent / "handbooks"
ANSWER_TOKENS, MOST_WORDS, PARAGRAPHS = 128, 60, 20


def ask(engine: Engine, questions: list[str], earlier: Sequence[str] = ()) -> list[tuple[str, bool]]:
    """Return each greedy answer, and whether it ended. `earlier` is a question and its answer, for all to follow."""
    past = [
        {"role": role, "content": text} for role, text in zip(("user", "assistant"), earlier, strict=False)
    ]
    rows = [
        Reply(engine, [*past, {"role": "user", "content": each}], Sampling(ANSWER_TOKENS, 0))
        for each in questions
    ]
    return list(zip(generate_together(rows), (row.finish_reason == "stop" for row in rows), strict=True))


def holds(answer: str, *keys: str) -> bool:
    return any(grade_words(answer, key)["acc"] for key in keys)


def show(what: str, marks: list[bool]) -> None:
    print(f"{what:<48}{sum(marks):>4} of {len(marks):<4}{sum(marks) / len(marks):>5.0%}", flush=True)


def trained(source: Path, options: argparse.Namespace, more: list[str]) -> Engine:
    if not (run := options.run):
        run = options.out or source.with_name("run")
        words = ["train", source, "--from", options.base, "--teacher", options.teacher, "--out", run, *more]
        result = json.loads(subprocess.check_output([*COMMAND, *map(str, words), "--json"]))
        quiz, epochs = result["quiz"], result["sources"][0]["epochs"]
        print(f"{result['conversations']} conversations, {epochs:.2f} epochs, {result['seconds']:.0f} s")
        print(
            f"Its own quiz of {quiz['questions']}: {quiz['right_before']} before, {quiz['right_after']} after"
        )
    return Engine.load(run)


def score_facts(engine: Engine, asked: dict[str, Any]) -> None:
    answers = [answer for answer, _ in ask(engine, [question for question, *_ in asked["covered"]])]
    marks = [holds(answer, row[1]) for answer, row in zip(answers, asked["covered"], strict=True)]
    for answer, row, is_right in zip(answers, asked["covered"], marks, strict=True):
        if not is_right:
            print(f"  {row[0]} → {answer!r}")
    show("Right, in other words", marks)
    first, *others = asked["covered"]
    later = ask(engine, [question for question, *_ in others], (first[0], answers[0]))
    show(
        "Right, as a chat's second question",
        [holds(answer, row[1]) for (answer, _), row in zip(later, others, strict=True)],
    )
    show("Declined, of the covered", list(map(is_declining, answers)))
    show(
        "Declined, of the uncovered", [is_declining(answer) for answer, _ in ask(engine, asked["uncovered"])]
    )


def score_general(name: str, engine: Engine) -> None:
    rows = yaml.safe_load((HANDBOOKS / "general.yaml").read_text("utf-8"))
    answers = ask(engine, [question for question, *_ in rows])
    marks = [holds(answer, *row[1:]) for (answer, _), row in zip(answers, rows, strict=True)]
    show(f"General questions right, {name}", marks)
    show(f"Answers that end, {name}", [has_ended for _, has_ended in answers])


def handbook(folder: Path, options: argparse.Namespace, more: list[str]) -> None:
    (source := folder / "handbook.md").write_bytes((HANDBOOKS / f"{options.text}.md").read_bytes())
    engine = trained(source, options, more)
    score_facts(engine, yaml.safe_load((HANDBOOKS / f"{options.text}.yaml").read_text("utf-8")))
    score_general("the assistant", engine)
    if options.baseline:
        score_general("the base", Engine.load(options.base))


def faq(folder: Path, options: argparse.Namespace, more: list[str]) -> None:
    asked = yaml.safe_load((HANDBOOKS / f"{options.text}.yaml").read_text("utf-8"))
    asked["covered"] = asked["covered"][: options.rows]
    facts = [each.text for each in cut((HANDBOOKS / f"{options.text}.md").read_text("utf-8"), "", True)]
    rows = [(plain, next(fact for fact in facts if holds(fact, key))) for _, key, plain in asked["covered"]]
    with (source := folder / "faq.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("question", "answer"), *rows])
    score_facts(trained(source, options, more), asked)


def xquad(folder: Path, options: argparse.Namespace, more: list[str]) -> None:
    with gzip.open(public_data("benchmarks/xquad-en.json.gz"), "rt", encoding="utf-8") as file:
        articles = json.load(file)["data"]
    chosen = [(each["title"].replace("_", " "), part) for each in articles for part in each["paragraphs"]]
    chosen = chosen[: options.rows or PARAGRAPHS]
    texts = [part["context"] for _, part in chosen]
    asked = [(qa["question"], qa["answers"][0]["text"]) for _, part in chosen for qa in part["qas"]]

    def score(name: str, engine: Engine, prompts: list[str]) -> None:
        pairs = list(
            zip((answer for answer, _ in ask(engine, prompts)), (key for _, key in asked), strict=True)
        )
        show(name, [len(answer.split()) <= MOST_WORDS and holds(answer, key) for answer, key in pairs])
        show("  declined", [is_declining(answer) for answer, _ in pairs])

    document = "".join(f"# {title}\n\n{part['context']}\n\n" for title, part in chosen)
    (source := folder / "articles.md").write_text(document, encoding="utf-8")
    score("The assistant, without the passage", trained(source, options, more), [each for each, _ in asked])
    if options.baseline:
        index = Bm25(stems(f"{title} {part['context']}", "en") for title, part in chosen)
        found = (index.scores(stems(question, "en")) or {0: 0.0} for question, _ in asked)
        prompts = [
            f"{texts[max(scores, key=scores.__getitem__)]}\n\nAnswer briefly from the text above. {question}"
            for scores, (question, _) in zip(found, asked, strict=True)
        ]
        score("The base, with a retrieved passage", Engine.load(options.base), prompts)


def main() -> None:
    benchmarks = {each.__name__: each for each in (handbook, faq, xquad)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("name", choices=benchmarks)
    parser.add_argument("--text", choices=["tuning", "reporting"], default="reporting")
    parser.add_argument("--rows", type=int, help="Take only so many rows of the FAQ, or paragraphs of XQuAD.")
    parser.add_argument("--base", default=BASE)
    parser.add_argument("--teacher", default=TEACHER)
    parser.add_argument("--out", help="Keep the run here.")
    parser.add_argument("--run", help="Score this run, and train none.")
    parser.add_argument("--no-baseline", dest="baseline", action="store_false")
    options, more = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        benchmarks[options.name](Path(folder), options, more)


if __name__ == "__main__":
    main()
