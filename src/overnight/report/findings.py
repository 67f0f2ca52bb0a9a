"""A few plain conclusions from a run's figures, each with something to try. docs/report.md has the rules."""

import math
import shlex
from dataclasses import dataclass

import numpy as np

from overnight.config import RunConfig
from overnight.planning.choices import best_tokens, workload_of
from overnight.planning.constants import EPOCHS_AS_GOOD_AS_FRESH
from overnight.report.subject import Subject
from overnight.units import format_count, format_duration

_NOTABLE_CHANGE = 0.01
_MEMORISED_GAP = 0.1
_LEAST_SHARE_OF_BEST_TOKENS = 1 / 3
_MOST_WAITING = 0.1
_SPIKE_BLOCK = 20
_SPIKE_DEVIATIONS = 8
_SPIKE_NATS = 0.5


@dataclass(frozen=True)
class Finding:
    run: str
    kind: str
    text: str
    advice: str


def findings(subject: Subject) -> list[Finding]:
    found = {
        "spike": _divergence(subject) or _spike(subject),
        "waiting for data": _waiting(subject),
        "memorising": (memorising := _memorising(subject)),
        "too few tokens": _too_few_tokens(subject),
        "still improving": None if memorising else _still_improving(subject),
    }
    return [Finding(subject.name, kind, *words) for kind, words in found.items() if words]


def _still_improving(subject: Subject) -> tuple[str, str] | None:
    history = subject.history
    scored = history.having("valid_loss")[1:]  # Anything is better than the first step.
    earlier = scored[history["tokens"][scored] <= 0.76 * subject.tokens]
    if subject.result is None or not len(earlier):
        return None
    before, last = history["valid_loss"][[earlier[-1], scored[-1]]]
    if last > before * (1 - _NOTABLE_CHANGE) or last > history["valid_loss"][scored].min():
        return None
    share = 1 - history["tokens"][earlier[-1]] / subject.tokens
    advice = "Double the budget"
    if subject.epochs > EPOCHS_AS_GOOD_AS_FRESH:
        advice = f"Add text: this has been read {subject.epochs:.3g} times. Failing that, double the budget"
    return (
        f"Held-out loss fell from {before:.3f} to {last:.3f} over the last {share:.0%} of the run."
        " The falling learning rate explains part of that.",
        f"{advice}: overnight resume {shlex.quote(str(subject.run.path))} {_doubled(subject)}",
    )


def _doubled(subject: Subject) -> str:
    budget = subject.settings.budget
    if budget.cost is None and budget.time is not None:
        return f"--time {format_duration(2 * budget.time)}"
    return " ".join(f"--{name} {2 * value:.15g}" for name, value in budget if value and name != "time")


def _memorising(subject: Subject) -> tuple[str, str] | None:
    history = subject.history
    scored = history.having("valid_loss")
    if subject.plan is None or subject.epochs <= 1 or len(scored) < 2:
        return None
    held_out = history["valid_loss"][scored]
    span = max(1, len(history) // 100)
    gaps = held_out - [history["loss"][max(0, i + 1 - span) : i + 1].mean() for i in scored]
    # Held-out text may simply be harder. That shows during the first epoch, before anything can be recalled.
    first_epoch = max(0, int(np.sum(history["tokens"][scored] <= subject.plan.text.tokens)) - 1)
    best = held_out.argmin()
    if held_out[-1] > held_out[best] * (1 + _NOTABLE_CHANGE) and gaps[-1] > gaps[best]:
        sign = (
            f"Held-out loss was lowest at step {history['step'][scored[best]]:,.0f} ({held_out[best]:.3f}),"
            f" and has risen to {held_out[-1]:.3f}."
        )
    elif subject.epochs > 2 and gaps[-1] - max(0, gaps[first_epoch]) > _MEMORISED_GAP * held_out[-1]:
        sign = f"Training loss is {gaps[-1]:.2f} below held-out loss, and the gap has grown."
    else:
        return None
    return (
        f"{sign} The text has been read {subject.epochs:.3g} times.",
        "Add text. Failing that, use a smaller model, a smaller budget or more training.dropout.",
    )


def _too_few_tokens(subject: Subject) -> tuple[str, str] | None:
    plan, settings = subject.plan, subject.settings
    if plan is None or settings.base:  # A trained model brings tokens of its own.
        return None
    tokens = subject.tokens if subject.result else plan.expected_tokens
    workload = workload_of(RunConfig.of(settings, plan.vocab_size))
    weights = workload.matrix_parameters
    # After a head start, as if all the counted text were read: the lower mark, since the optimum is broad.
    best = best_tokens(workload, 1 if settings.training.bigram_tokens else 0)
    if tokens >= _LEAST_SHARE_OF_BEST_TOKENS * best:
        return None
    return (
        f"The budget covers {format_count(tokens)} tokens: {tokens / weights:.2g} for each of the"
        f" {format_count(weights)} weights that a token passes in training."
        f" This size suits about {best / weights:.2g}.",
        "Give a larger budget, or use a smaller model. With model.layers and model.width left out, the size"
        " follows the budget.",
    )


def _waiting(subject: Subject) -> tuple[str, str] | None:
    history = subject.history
    windows = history.having("data_wait")
    if len(windows) < 4:
        return None
    # The first window opens the files. Each later one counts by how long its steps took.
    seconds = np.diff(history["tokens"][windows]) / np.maximum(
        history["tokens_per_second"][windows[1:]], 1e-9
    )
    share = (seconds @ history["data_wait"][windows[1:]]) / max(seconds.sum(), 1e-9)
    if not share > _MOST_WAITING:
        return None
    return (
        f"{share:.0%} of the training time went on waiting for batches.",
        "Put the token cache on a local SSD: set OVERNIGHT_HOME, or use overnight prepare --out.",
    )


def _divergence(subject: Subject) -> tuple[str, str] | None:
    marked = subject.history.having("skipped_batches")
    if not len(marked):
        return None
    return (
        f"The loss stopped being finite after step {subject.history['step'][marked[0]] - 1:,.0f}. The run went back"
        f" there, and has skipped {subject.latest('skipped_batches'):,.0f} batches in all.",
        f"{_lower_rate(subject)}, or with training.precision=fp32.",
    )


def _spike(subject: Subject) -> tuple[str, str] | None:
    """Each block of steps is held against the level and the jitter of the block before it."""
    losses = subject.history["loss"]
    count = math.ceil(len(losses) / _SPIKE_BLOCK)
    if count < 2:
        return None
    blocks = np.pad(losses, (0, count * _SPIKE_BLOCK - len(losses)), "edge").reshape(count, -1)
    levels = np.sort(blocks[:-1])[:, _SPIKE_BLOCK // 2]
    # For normal noise, the median step from one value to the next is 0.95 standard deviations.
    jitter = np.sort(np.abs(np.diff(blocks[:-1])))[:, _SPIKE_BLOCK // 2 - 1] / 0.95
    rises = blocks[1:].max(1) - levels
    # So few steps can be calm by chance.
    spiked = rises > np.maximum(_SPIKE_NATS, _SPIKE_DEVIATIONS * np.maximum(jitter, np.median(jitter)))
    if not spiked.any():
        return None
    worst = int(np.where(spiked, rises, 0).argmax())
    peak = (worst + 1) * _SPIKE_BLOCK + int(blocks[worst + 1].argmax())
    calm = np.flatnonzero(losses[peak:] < levels[worst] + rises[worst] / 4)
    step = subject.history["step"][peak]
    jump = f"The loss jumped from {levels[worst]:.2f} to {losses[peak]:.2f} at step {step:,.0f}"
    if len(calm) and calm[0] == 1:
        return (
            f"{jump}, for that step only.",
            "One odd batch does little harm. If it recurs, look for garbled or foreign documents in the text.",
        )
    ending = f"and came back {calm[0]:,} steps later" if len(calm) else "and has not come back"
    return f"{jump}, {ending}.", f"{_lower_rate(subject)}, or with a larger training.batch_tokens."


def _lower_rate(subject: Subject) -> str:
    return f"Train again with --set training.learning_rate={(subject.settings.training.learning_rate or 0) / 2:.2g}"
