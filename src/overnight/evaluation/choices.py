"""A multiple-choice task is scored by the likelihood that the model gives each ending."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from overnight.evaluation.likelihood import Span, score_spans
from overnight.evaluation.results import Result, mean_and_error
from overnight.evaluation.tasks import EvalTask, Example, Rule
from overnight.evaluation.text import MissingCharacters, penalty_nats
from overnight.models.loading import LoadedModel
from overnight.reporter import Task


@dataclass(frozen=True)
class Answers:
    """A model's losses on a task. Each array has an entry per ending of each example, in order."""

    task: EvalTask
    nats: np.ndarray
    tokens: np.ndarray
    greedy: np.ndarray
    notes: list[str]

    def picks(self, rule: Rule) -> np.ndarray:
        """Return the ending that the model picks in each example. A tie goes to the first."""
        examples = self.task.examples
        characters = np.array([len(ending) for example in examples for ending in example.endings])
        lengths = {"total": np.ones_like(characters), "tokens": self.tokens, "characters": characters}[rule]
        losses = np.where(lengths > 0, self.nats / np.maximum(lengths, 1), np.inf)
        starts = np.cumsum([len(example.endings) for example in examples])[:-1]
        return np.array([each.argmin() for each in np.split(losses, starts)])

    def correct(self) -> dict[str, np.ndarray]:
        """Return, for each metric, which examples the model got right."""
        right = np.array([example.answer for example in self.task.examples])
        metrics = self.task.metrics.items()
        return {
            name: self.greedy if rule == "greedy" else self.picks(rule) == right for name, rule in metrics
        }

    def results(self, model: str, task_name: str) -> Iterator[Result]:
        examples, correct = self.task.examples, self.correct()
        is_choice = "greedy" not in self.task.metrics.values()
        guesses = np.array([1 / len(example.endings) if is_choice else 0 for example in examples])
        sources = np.array([example.source for example in examples])
        parts = {f"_{source}": sources == source for source in sorted(set(sources) - {""})}
        for suffix, chosen in {"": np.ones(len(examples), dtype=bool), **parts}.items():
            for name, right in correct.items():
                figures = *mean_and_error(right[chosen]), int(chosen.sum()), float(guesses[chosen].mean())
                yield Result(model, task_name, name + suffix, *figures)
        if not is_choice:
            loss, error = mean_and_error(self.nats)
            perplexity = math.exp(min(loss, 600))
            yield Result(
                model, task_name, "perplexity", perplexity, error and perplexity * error, len(examples)
            )


def score_task(loaded: LoadedModel, task: EvalTask, progress: Task) -> Answers:
    """Score every ending of every example, and note what had to be cut or skipped."""
    context, missing = loaded.model.context, MissingCharacters(loaded.tokenizer)
    groups: list[list[Span]] = []
    tokens: list[int] = []
    penalties: list[float] = []
    too_long = split = 0
    for example in task.examples:
        prompt, endings = _encode(loaded, example, task.joined, missing)
        groups.append([])
        for ending, unknown in endings:
            groups[-1] += _spans(prompt, ending, context, len(tokens))
            tokens.append(len(ending) + len(unknown))
            penalties.append(penalty_nats(unknown))
        longest = max(len(ending) for ending, _ in endings)
        too_long += len(prompt) + longest > context + 1
        split += longest > context
    notes = missing.notes()
    if too_long:
        notes.append(
            f"{too_long:,} of {len(groups):,} examples are longer than the context of {context:,} tokens,"
            f" and lose the start of their prompt."
        )
    if split:
        notes[-1] += f" {split:,} have an ending that is longer by itself, and is scored in parts."
    nats, greedy = score_spans(loaded, groups, len(tokens), progress)
    return Answers(task, nats + penalties, np.array(tokens), greedy & (np.array(penalties) == 0), notes)


def _encode(
    loaded: LoadedModel, example: Example, joined: bool, missing: MissingCharacters
) -> tuple[list[int], list[tuple[list[int], str]]]:
    """Return the prompt's ids and, for each ending, its ids and the characters that the model lacks."""
    encode = loaded.tokenizer.encode
    # White space at the end of a prompt belongs to the next token.
    text = example.prompt.rstrip() if joined else example.prompt
    gap = example.prompt[len(text) :] + " "
    text, _ = missing.split(text)
    prompt, endings = encode(text), []
    for ending, unknown in (missing.split(gap + ending) for ending in example.endings):
        ids = encode(text + ending)[len(prompt) :] if joined else []
        endings.append((ids or encode(ending), unknown))
    return [*loaded.model.bos_ids, *prompt] or [loaded.tokenizer.start_id], endings


def _spans(prompt: list[int], ending: list[int], context: int, number: int) -> Iterator[Span]:
    """Each token of the ending is scored once, after as much of what comes before it as fits."""
    ids = prompt[-context:] + ending
    step = context if len(ending) <= context else max(1, context // 2)
    for start in range(len(ids) - len(ending), len(ids), step):
        end = min(start + step, len(ids))
        yield Span(ids[max(0, end - context - 1) : end], end - start, number)
