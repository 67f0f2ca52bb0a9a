"""Put a task's examples to a model, and mark its answers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from overnight.evaluation.alphabet import Lacking, price
from overnight.evaluation.likelihood import Span, score_spans
from overnight.evaluation.results import Result
from overnight.evaluation.statistics import mean_and_error
from overnight.evaluation.tasks import Exam, Example, Rule
from overnight.models.loading import LoadedModel
from overnight.reporter import Task


@dataclass(frozen=True)
class Answers:
    """What a model made of an exam. The arrays have an entry for each ending of each example, in order."""

    exam: Exam
    nats: np.ndarray
    tokens: np.ndarray
    greedy: np.ndarray
    notes: list[str]

    def picks(self, rule: Rule) -> np.ndarray:
        """The choice for each example. A tie goes to the first."""
        examples = self.exam.examples
        characters = np.array([len(ending) for example in examples for ending in example.endings])
        lengths = {"total": np.ones_like(characters), "tokens": self.tokens, "characters": characters}[rule]
        losses = np.where(lengths > 0, self.nats / np.maximum(lengths, 1), np.inf)
        starts = np.cumsum([len(example.endings) for example in examples])[:-1]
        return np.array([each.argmin() for each in np.split(losses, starts)])

    def marks(self) -> dict[str, np.ndarray]:
        """For each metric, which examples are right."""
        right = np.array([example.answer for example in self.exam.examples])
        metrics = self.exam.metrics.items()
        return {
            name: self.greedy if rule == "greedy" else self.picks(rule) == right for name, rule in metrics
        }

    def results(self, model: str, task: str) -> Iterator[Result]:
        examples, marks = self.exam.examples, self.marks()
        is_choice = "greedy" not in self.exam.metrics.values()
        guesses = np.array([1 / len(example.endings) if is_choice else 0 for example in examples])
        sources = np.array([example.source for example in examples])
        parts = {f"_{source}": sources == source for source in sorted(set(sources) - {""})}
        for suffix, chosen in {"": np.ones(len(examples), dtype=bool), **parts}.items():
            for name, right in marks.items():
                figures = *mean_and_error(right[chosen]), int(chosen.sum()), float(guesses[chosen].mean())
                yield Result(model, task, name + suffix, *figures)
        if not is_choice:
            loss, error = mean_and_error(self.nats)
            perplexity = math.exp(min(loss, 600))
            yield Result(model, task, "perplexity", perplexity, error and perplexity * error, len(examples))


def sit(loaded: LoadedModel, exam: Exam, progress: Task) -> Answers:
    context, lacking = loaded.model.context, Lacking(loaded.tokenizer)
    groups: list[list[Span]] = []
    tokens: list[int] = []
    prices: list[float] = []
    too_long = split = 0
    for example in exam.examples:
        prompt, endings = _encode(loaded, example, exam.joined, lacking)
        groups.append([])
        for ending, lacked in endings:
            groups[-1] += _spans(prompt, ending, context, len(tokens))
            tokens.append(len(ending) + len(lacked))
            prices.append(price(lacked))
        longest = max(len(ending) for ending, _ in endings)
        too_long += len(prompt) + longest > context + 1
        split += longest > context
    notes = lacking.notes()
    if too_long:
        in_parts = f" {split:,} have an ending that is longer by itself, and is scored in parts." * bool(
            split
        )
        notes.append(
            f"{too_long:,} of {len(groups):,} examples are longer than the context of {context:,} tokens,"
            f" and lose the start of their prompt.{in_parts}"
        )
    nats, greedy = score_spans(loaded, groups, len(tokens), progress)
    return Answers(exam, nats + prices, np.array(tokens), greedy & (np.array(prices) == 0), notes)


def _encode(
    loaded: LoadedModel, example: Example, joined: bool, lacking: Lacking
) -> tuple[list[int], list[tuple[list[int], str]]]:
    """The prompt's ids and, for each ending, its ids and the characters that the model lacks."""
    encode = loaded.tokenizer.encode
    # White space at the end of a prompt belongs to the next token.
    text = example.prompt.rstrip() if joined else example.prompt
    gap = example.prompt[len(text) :] + " "
    text, _ = lacking.split(text)
    prompt, endings = encode(text), []
    for ending, lacked in (lacking.split(gap + ending) for ending in example.endings):
        ids = encode(text + ending)[len(prompt) :] if joined else []
        endings.append((ids or encode(ending), lacked))
    return [*loaded.opening, *prompt] or [loaded.tokenizer.start_id], endings


def _spans(prompt: list[int], ending: list[int], context: int, number: int) -> Iterator[Span]:
    """Each token of the ending is scored once, after as much of what comes before it as fits."""
    ids = prompt[-context:] + ending
    step = context if len(ending) <= context else max(1, context // 2)
    for start in range(len(ids) - len(ending), len(ids), step):
        end = min(start + step, len(ids))
        yield Span(ids[max(0, end - context - 1) : end], end - start, number)
