"""What a budget buys one model: its batch size, its tokens and its steps."""

import math

from overnight.config import Budget, ModelConfig, RunConfig, Settings
from overnight.config.resolved import VALID_BYTES
from overnight.errors import OvernightError
from overnight.planning import constants, ensembles
from overnight.planning.facts import CorpusStats
from overnight.planning.sizes import power_of_two
from overnight.planning.speed import Machine, Workload
from overnight.units import format_duration

_SMALLEST_BATCH = 256
# A time budget may go faster than expected, and should not run out of fresh text if it does.
_SPARE_FOR_TIME = 1.5


def require_budget(settings: Settings) -> None:
    if settings.budget.cost is not None and settings.price is None:
        raise OvernightError(
            "--cost needs the machine's price, to turn dollars into time.",
            "Add --price with the dollars per hour, or rent a machine with --on vast.",
        )
    if not settings.budget.given and settings.training.tokens_per_parameter is None:
        raise OvernightError(
            "Training needs a budget.",
            "Give one of --time 30m, --cost 4, --tokens 100M, --steps 2000, --epochs 3"
            " or --set training.tokens_per_parameter=20.",
        )


def total_steps(budget: Budget, batch_tokens: int, text_tokens: int) -> int | None:
    """Return the whole steps that fit inside a budget, or None for a time budget."""
    if budget.epochs is not None:
        return int(budget.epochs * text_tokens) // batch_tokens
    return budget.tokens // batch_tokens if budget.tokens is not None else budget.steps


def enough_epochs(settings: Settings, text: CorpusStats, vocab_size: int) -> int:
    """Return the epochs beyond which a budget buys next to nothing. A short list of facts needs many, to be recited."""
    if settings.base is None:
        return ensembles.epochs_for_one(text) * ensembles.most_members(settings, text)
    if not text.packed:
        return constants.EPOCHS_AS_GOOD_AS_FRESH
    if settings.data.has_preferences or settings.training.memorize is False:
        return constants.CHAT_EPOCHS
    return max(constants.CHAT_EPOCHS, round(constants.EPOCHS_TO_RECITE.clamped(text.tokens(vocab_size))))


def most_tokens(settings: Settings, text: CorpusStats, vocab_size: int) -> float:
    """Return where a time budget ends early. A new model of a given size may be small enough to learn on."""
    epochs, is_sized = settings.training.max_epochs, settings.model.layers and settings.model.width
    is_endless = not epochs and (settings.vast.spend_all or (is_sized and not settings.base))
    if settings.budget.time is None or is_endless:
        return math.inf
    return (epochs or enough_epochs(settings, text, vocab_size)) * max(1, text.tokens(vocab_size))


def tokens_of_one(settings: Settings, text: CorpusStats, vocab_size: int, bought: float) -> tuple[int, int]:
    """Return the tokens that one model reads of those `bought`, and the members of its ensemble."""
    tokens = min(bought, most_tokens(settings, text, vocab_size))
    members = ensembles.members(settings, text, tokens / max(1, text.tokens(vocab_size)))
    return math.ceil(tokens * ensembles.share_of_one(members)), members


def damped_tokens(tokens: float, text_tokens: int) -> float:
    """Return the length of the run on fresh text whose batch and techniques suit one that repeats its text."""
    return min(tokens, math.sqrt(min(tokens, constants.ENOUGH_EPOCHS * text_tokens) * text_tokens))


def max_steps(settings: Settings, batch_tokens: int, text_tokens: int) -> int | None:
    """Return the steps after which a time budget ends early, or None if only its time ends it."""
    epochs = settings.training.max_epochs
    if epochs is None or settings.budget.time is None:
        return None
    return max(1, int(epochs * text_tokens) // batch_tokens)


def within_max_epochs(config: RunConfig, tokens: int, epoch_tokens: int) -> int:
    batch = config.training.batch_tokens
    steps = max_steps(config, batch, epoch_tokens)
    return tokens if steps is None else min(tokens, steps * batch)


def tokens_needed(budget: Budget, expected_tokens: int) -> int | None:
    """Return what a cache should hold for a budget. None is all of the text."""
    if budget.epochs is not None:
        return None
    return round(expected_tokens * (_SPARE_FOR_TIME if budget.time else 1))


def batch_and_tokens(
    settings: Settings, workload: Workload, text: CorpusStats, machine: Machine, seconds: float
) -> tuple[int, int]:
    """The best batch grows with the tokens, which under two kinds of budget depend on the batch."""
    budget, training, model = settings.budget, settings.training, workload.model
    text_tokens = text.tokens(model.vocab_size)
    batch, tokens = training.batch_tokens or max(model.context, _SMALLEST_BATCH), 0.0
    if budget.time is not None and machine.kind != "cuda":
        scoring = scoring_seconds(settings, model, text, machine)
        # A trained model is scored on less text where the time is short.
        shortened = settings.base and training.valid_bytes is None
        seconds -= constants.SHUTDOWN_SECONDS + (
            min(scoring, seconds / 5) if shortened else constants.SAFETY_FACTOR * scoring
        )
    for _ in range(6):
        if budget.time is not None:
            tokens = (
                batch * seconds * constants.SHARE_OF_TIME_IN_STEPS / machine.step_seconds(workload, batch)
            )
            if settings.data.has_preferences:  # The reference scores each pair once.
                cost = constants.COST_OF_SCORING
                tokens = max(tokens / (1 + cost), tokens - cost * text_tokens)
        elif budget.steps is not None:
            tokens = batch * budget.steps
        elif budget.epochs is not None:
            tokens = budget.epochs * text_tokens
        else:
            tokens = budget.tokens or (training.tokens_per_parameter or 0) * model.parameters
        tokens = max(1, tokens)
        trained, _ = tokens_of_one(settings, text, model.vocab_size, tokens)
        best = training.batch_tokens or _batch(budget, workload, trained, text_tokens)
        if best == batch:
            break
        batch = best
    return batch, int(batch * budget.steps if budget.steps else tokens)


def _batch(budget: Budget, workload: Workload, tokens: float, text_tokens: int) -> int:
    # A floor that keeps a CPU busy, then the growth measured on small runs, then nanochat's law.
    damped = max(1, damped_tokens(tokens, text_tokens))
    small, large = constants.SMALL_RUN_BATCH(damped), constants.LARGE_RUN_BATCH(damped)
    best = constants.BATCH_FLOOR + 1 / (1 / small + 1 / large)
    if not workload.uses_muon:
        best = constants.BATCH_FLOOR + constants.ADAMW_BATCH_SHARE * best
    most = tokens / 8
    if budget.steps:  # Here a larger batch buys more work, which must not run away or outrun the text.
        most = constants.BATCH_FLOOR + min(2 * budget.steps, 2 * text_tokens / budget.steps)
    context = workload.model.context
    rows = _round_rows(max(min(best, text_tokens / 8, most), _SMALLEST_BATCH) / context)
    # A batch of our own choosing must not be the reason why a short text or a small budget is refused.
    room = text_tokens - 1 if budget.time or budget.steps else min(text_tokens - 1, tokens)
    if rows * context > room:
        rows = _round_rows(max(1, room / 4 / context))
    return rows * context


def _round_rows(rows: float) -> int:
    """Return the nearest of 1, 2, 3, 4, 6, 8, 12, ..., which divide well among ranks and micro-batches."""
    return min(power_of_two(rows), 3 * power_of_two(rows / 3), key=lambda near: abs(math.log(near / rows)))


def scoring_seconds(settings: Settings, model: ModelConfig, text: CorpusStats, machine: Machine) -> float:
    """Return the time of the final validation score."""
    valid_bytes = VALID_BYTES if settings.training.valid_bytes is None else settings.training.valid_bytes
    share = min(1 / 9, valid_bytes / max(1, text.bytes))
    return machine.scoring_seconds(model, int(share * text.tokens(model.vocab_size)))


def refuse_too_little(
    settings: Settings,
    workload: Workload,
    batch: int,
    tokens: int,
    text: CorpusStats,
    machine: Machine,
    seconds: float,
) -> None:
    """Refuse a batch that is not whole sequences, and a text or a budget that is less than one batch."""
    model, budget = workload.model, settings.budget
    if batch % model.context:
        raise OvernightError(
            f"training.batch_tokens={batch} is not a whole number of sequences of model.context={model.context}.",
            f"Use a multiple of the context, such as {model.context * max(1, round(batch / model.context))}.",
        )
    text_tokens = text.tokens(model.vocab_size)
    if text_tokens <= batch and text.bytes_per_token is not None and not text.packed:
        raise OvernightError(
            f"There is too little text: {text_tokens:,} tokens to train on, and one batch takes {batch + 1:,}.",
            "Add text, or set a smaller training.batch_tokens and model.context.",
        )
    if budget.time is not None:
        counted = min(settings.training.bigram_tokens or 0, text.countable(model.vocab_size))
        needed = (
            constants.SHUTDOWN_SECONDS
            + 5 * machine.step_seconds(workload, batch)
            + constants.SAFETY_FACTOR * scoring_seconds(settings, model, text, machine)
            + machine.bigram_seconds(model, counted)
        )
        if seconds < needed:
            enough = format_duration(math.ceil(1.5 * (budget.time - seconds + needed)))
            raise OvernightError(
                f"The budget of {format_duration(budget.time)} is too small to start:"
                " it also covers loading, preparing, evaluating and saving.",
                f"Give at least --time {enough}, or a budget in --steps."
                if budget.cost is None
                else f"Give a --cost that buys at least {enough}.",
            )
    elif tokens < batch and (text.bytes_per_token is not None or budget.epochs is None):
        raise OvernightError(
            f"The budget is too small to start: {tokens:,} tokens, and one batch takes {batch:,}.",
            "Give a larger budget, or a smaller training.batch_tokens and model.context.",
        )
