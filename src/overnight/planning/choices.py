"""The automatic choices: the shape and batch that suit a budget, and the settings that follow from them.

docs/training.md says where the numbers come from.
"""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

from overnight.config import Budget, Settings, TrainingSettings
from overnight.errors import OvernightError
from overnight.planning import shortcuts
from overnight.planning.rates import choose_rates, continuing_rates
from overnight.planning.shape import SIZES, Shape
from overnight.planning.shapes import (
    Text,
    may_choose_vocabulary,
    power_of_two,
    shapes_to_try,
    vocabulary_for_text,
)
from overnight.planning.speed import CLOSING_CAUTION, Machine
from overnight.units import format_duration

_SMALLEST_BATCH = 256
# Repeating text is worth less each time: all the repeats together are worth this many fresh passes.
_WORTH_OF_REPEATS = 15
SHARE_OF_TIME_IN_STEPS = 0.92
_CLOSING_SECONDS = 2


@dataclass(frozen=True)
class Choice:
    settings: Settings
    """With nothing left open but what depends on the device."""
    shape: Shape
    tokens: int
    """To be trained on: exact, except under a time budget."""


@dataclass(frozen=True)
class _Candidate:
    shape: Shape
    batch: int
    tokens: int
    bigram_tokens: int


def require_budget(settings: Settings) -> None:
    if settings.budget.cost is not None and settings.price is None:
        raise OvernightError(
            "--cost needs the machine's price, to turn dollars into time.",
            "Add --price with the dollars an hour, or rent a machine with --on vast.",
        )
    if not settings.budget.given and settings.training.tokens_per_parameter is None:
        raise OvernightError(
            "Training needs a budget.",
            "Give one of --time 30m, --cost 4, --tokens 100M, --steps 2000, --epochs 3"
            " or --set training.tokens_per_parameter=20.",
        )


def choose(settings: Settings, text: Text, machine: Machine, seconds_left: float = 0.0) -> Choice:
    """Fill in the open settings. `seconds_left` and the machine's speed count only under a time budget."""
    require_budget(settings)
    ratio = settings.training.tokens_per_parameter
    if ratio and settings.budget.given and settings.model.layers and settings.model.width:
        raise OvernightError(
            "With the model's size fixed, training.tokens_per_parameter is a second budget.", "Give only one."
        )
    timed = settings.budget.time is not None
    if not timed:
        machine = Machine(machine.kind)
    compiled = settings.training.compile
    if timed:
        compiled = machine.repays_compiling(seconds_left) if compiled is None else compiled
        seconds_left = max(seconds_left - compiled * machine.compile_seconds, seconds_left / 2)

    best = _best_candidate(settings, text, machine, seconds_left)
    shape, batch, tokens, counted = best.shape, best.batch, best.tokens, best.bigram_tokens
    if settings.base and timed and settings.training.valid_bytes == TrainingSettings().valid_bytes:
        # The model's size was not chosen for this budget, and it is scored before as well as after.
        affordable = min(settings.training.valid_bytes, max(2000, tokens // 3))
        settings = settings.replace(training=settings.training.replace(valid_bytes=affordable))
    _check(settings, shape, text, batch, tokens, machine, seconds_left)
    if compiled is None:
        compiled = machine.repays_compiling(tokens / batch * machine.step_seconds(shape, batch))
    training = settings.training.replace(batch_tokens=batch, compile=compiled, tokens_per_parameter=None)
    if settings.recipe == "portable" and not settings.base:
        training = training.replace(bigram_tokens=counted, softmax_samples=shape.rivals)
    dimensions: dict[str, Any] = {name: getattr(shape, name) for name in SIZES}
    unseen = settings.analysis.tokens
    frozen = settings.replace(
        budget=settings.budget if settings.budget.given else Budget(tokens=tokens),
        model=settings.model.replace(**dimensions),
        training=continuing_rates(training, shape.width)
        if settings.base
        else choose_rates(training, shape, tokens, text.tokens(shape.vocab_size)),
        analysis=settings.analysis.replace(tokens=shape.parameters // 2 if unseen is None else unseen),
    )
    return Choice(frozen, shape, tokens // batch * batch)


def _best_candidate(settings: Settings, text: Text, machine: Machine, seconds: float) -> _Candidate:
    def misfit(candidate: _Candidate) -> float:
        shape, tokens = candidate.shape, candidate.tokens
        fresh = max(1, text.tokens(shape.vocab_size))
        if not settings.budget.given:
            return abs(math.log(tokens / fresh))
        if ratio := settings.training.tokens_per_parameter:
            return abs(math.log(tokens / shape.parameters / ratio))
        repeats = max(0.0, tokens / fresh - 1)
        worth = min(tokens, fresh) * (1 + _WORTH_OF_REPEATS * (1 - math.exp(-repeats / _WORTH_OF_REPEATS)))
        return abs(math.log(worth / best_tokens(shape, candidate.bigram_tokens / tokens)))

    def best(head_start: bool) -> _Candidate:
        shapes = shapes_to_try(settings, text, head_start)
        return min(
            (_candidate(settings, shape, text, machine, seconds, head_start) for shape in shapes), key=misfit
        )

    asked = settings.training.bigram_tokens
    if asked or (asked is None and shortcuts.are_open(settings, machine)):
        started = best(head_start=True)
        if asked or started.tokens <= shortcuts.MOST_TRAINED_A_COUNTED_TOKEN * started.bigram_tokens:
            return started
    return best(head_start=False)


def _candidate(
    settings: Settings, shape: Shape, text: Text, machine: Machine, seconds: float, head_start: bool
) -> _Candidate:
    training, is_open = settings.training, shortcuts.are_open(settings, machine)
    if head_start and is_open and may_choose_vocabulary(settings, text):
        shape = _with_affordable_vocabulary(settings, shape, text, machine, seconds)
    counted = training.bigram_tokens or 0
    if head_start and not counted:
        counted = shortcuts.bigram_tokens(shape, text.countable(shape.vocab_size), machine, seconds)
    rivals = training.softmax_samples
    if rivals is None:
        rivals = shortcuts.rivals(shape, counted > 0) if is_open else 0
    shape = dataclasses.replace(shape, rivals=rivals)
    seconds -= machine.bigram_seconds(shape, min(counted, text.countable(shape.vocab_size)))
    return _Candidate(shape, *_batch_and_tokens(settings, shape, text, machine, seconds), counted)


def _with_affordable_vocabulary(
    settings: Settings, shape: Shape, text: Text, machine: Machine, seconds: float
) -> Shape:
    """With the shortcuts a step's cost hardly depends on it, and a pair of longer tokens knows more."""
    size = vocabulary_for_text(settings, text)
    while size > shape.vocab_size:
        larger = dataclasses.replace(shape, vocab_size=size)
        counted = shortcuts.bigram_tokens(larger, text.countable(size), machine, math.inf)
        cost = machine.bigram_seconds(larger, counted) + _scoring_seconds(settings, larger, text, machine)
        if cost <= shortcuts.SHARE_OF_TIME * seconds:
            return larger
        size //= 2
    return shape


def _scoring_seconds(settings: Settings, shape: Shape, text: Text, machine: Machine) -> float:
    share = min(1 / 9, settings.training.valid_bytes / max(1, text.bytes))
    return machine.scoring_seconds(shape, int(share * text.tokens(shape.vocab_size)))


def expected_tokens(settings: Settings, shape: Shape, text: Text, machine: Machine, seconds: float) -> int:
    """What a new budget buys a run whose other settings are frozen."""
    return _batch_and_tokens(settings, shape, text, machine, seconds)[1]


def total_steps(budget: Budget, batch_tokens: int, text_tokens: int) -> int | None:
    """The whole steps that fit inside a budget, or None for a time budget."""
    if budget.epochs is not None:
        return int(budget.epochs * text_tokens) // batch_tokens
    return budget.tokens // batch_tokens if budget.tokens is not None else budget.steps


def best_tokens(shape: Shape, counted_a_trained_token: float) -> float:
    """nanochat's optimum and Chinchilla's for large models. The smallest do best with a third of that a weight.

    A head start asks for smaller blocks, and the more so the more text it has counted that training will not read.
    """
    size = shape.training_weights
    a_weight = (10.5 if shape.recipe == "portable" else 20) * (size / (size + 3e7)) ** 0.27
    head_start = min(max(2, 2.4 * counted_a_trained_token**0.5), 5) if counted_a_trained_token else 1
    return size * a_weight * head_start


def _batch_and_tokens(
    settings: Settings, shape: Shape, text: Text, machine: Machine, seconds: float
) -> tuple[int, int]:
    """The best batch grows with the tokens, which under two kinds of budget depend on the batch."""
    budget, text_tokens = settings.budget, text.tokens(shape.vocab_size)
    batch, tokens = settings.training.batch_tokens or max(shape.context, _SMALLEST_BATCH), 0.0
    if budget.time is not None and machine.kind != "cuda":
        scoring = _scoring_seconds(settings, shape, text, machine)
        # A trained model is scored on less text where the time is short.
        seconds -= _CLOSING_SECONDS + (
            min(scoring, seconds / 5) if settings.base else CLOSING_CAUTION * scoring
        )
    for _ in range(6):
        if budget.time is not None:
            tokens = batch * seconds * SHARE_OF_TIME_IN_STEPS / machine.step_seconds(shape, batch)
        elif budget.steps is not None:
            tokens = batch * budget.steps
        elif budget.epochs is not None:
            tokens = budget.epochs * text_tokens
        else:
            tokens = budget.tokens or (settings.training.tokens_per_parameter or 0) * shape.parameters
        tokens = max(1, tokens)
        if settings.training.batch_tokens is None:
            most = tokens / 8
            if (
                budget.steps
            ):  # Here a larger batch buys more work, which must not run away or outrun the text.
                most = 1024 + min(2 * budget.steps, 2 * text_tokens / budget.steps)
            wanted = min(_best_batch(settings, tokens), text_tokens / 8, most)
            batch = shape.context * _round_rows(max(wanted, _SMALLEST_BATCH) / shape.context)
    return batch, int(batch * budget.steps if budget.steps else tokens)


def _best_batch(settings: Settings, tokens: float) -> float:
    """A floor that keeps a CPU busy, then the growth measured on small runs, then nanochat's law."""
    small, large = tokens**0.75 / 25, 2**19 * (tokens / 1.32e9) ** 0.383
    batch = 1024 + 1 / (1 / small + 1 / large)
    return batch if settings.recipe == "portable" else 1024 + batch / 4


def _check(
    settings: Settings, shape: Shape, text: Text, batch: int, tokens: int, machine: Machine, seconds: float
) -> None:
    if batch % shape.context:
        raise OvernightError(
            f"training.batch_tokens={batch} is not a whole number of sequences of model.context={shape.context}.",
            f"Use a multiple of the context, such as {shape.context * max(1, round(batch / shape.context))}.",
        )
    text_tokens = text.tokens(shape.vocab_size)
    if text_tokens <= batch and text.bytes_per_token is not None:
        raise OvernightError(
            f"There is too little text: {text_tokens:,} tokens to train on, and one batch takes {batch + 1:,}.",
            "Add text, or set a smaller training.batch_tokens and model.context.",
        )
    if settings.budget.time is not None:
        needed = (
            _CLOSING_SECONDS
            + 5 * machine.step_seconds(shape, batch)
            + CLOSING_CAUTION * _scoring_seconds(settings, shape, text, machine)
        )
        counted = min(settings.training.bigram_tokens or 0, text.countable(shape.vocab_size))
        needed += machine.bigram_seconds(shape, counted)
        if seconds < needed:
            enough = format_duration(math.ceil(1.5 * (settings.budget.time - seconds + needed)))
            raise OvernightError(
                f"The budget of {format_duration(settings.budget.time)} is too small to start:"
                " it also covers loading, preparing, evaluating and saving.",
                f"Give at least --time {enough}, or a budget in --steps."
                if settings.budget.cost is None
                else f"Give a --cost that buys at least {enough}.",
            )
    elif tokens < batch and (text.bytes_per_token is not None or settings.budget.epochs is None):
        raise OvernightError(
            f"The budget is too small to start: {tokens:,} tokens, and one batch takes {batch:,}.",
            "Give a larger budget, or a smaller training.batch_tokens.",
        )


def _round_rows(rows: float) -> int:
    """The nearest of 1, 2, 3, 4, 6, 8, 12, ..., which divide well among ranks and micro-batches."""
    return min(power_of_two(rows), 3 * power_of_two(rows / 3), key=lambda near: abs(math.log(near / rows)))
