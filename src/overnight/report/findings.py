"""Findings are plain conclusions from a run's figures, each with advice."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from overnight.comparison.folder import SweepFolder
from overnight.planning.choices import best_tokens, workload_of
from overnight.planning.constants import EPOCHS_AS_GOOD_AS_FRESH, MEMBERS_SHARE
from overnight.report.snapshot import RunSnapshot
from overnight.report.standing import command
from overnight.setup.advice import fine_tuning_advice
from overnight.setup.components import repetitions
from overnight.training.datasets import dataset_class
from overnight.units import duration_as_typed, format_count

_NOTABLE_CHANGE = 0.01
_OVERFITTING_GAP = 0.1
_LEAST_SHARE_OF_BEST_TOKENS = 1 / 3
_MOST_WAITING = 0.1
_FEWEST_BATCHES = 10
_SPIKE_BLOCK = 20
_SPIKE_DEVIATIONS = 8
_SPIKE_NATS = 0.5
_TITLES = {"memorising": "overfitting", "little text": "worth fine-tuning instead"}


@dataclass(frozen=True)
class Finding:
    run: str
    kind: str
    text: str
    advice: str


def title_of(finding: Finding) -> str:
    """Return the heading for a finding. Programs match on `kind`, so that keeps its older word."""
    return _TITLES.get(finding.kind, finding.kind)


def merged(found: Sequence[Finding]) -> list[tuple[Finding, list[str]]]:
    """Return the first finding of each kind, with the other runs that have it too."""
    alike: dict[tuple[str, str], list[Finding]] = {}
    for finding in found:
        what = finding.text if finding.kind == "damaged file" else ""  # Each file has its own remedy.
        alike.setdefault((finding.kind, what), []).append(finding)
    return [(first, [each.run for each in others]) for first, *others in alike.values()]


def findings(snapshot: RunSnapshot) -> list[Finding]:
    damage = [Finding(snapshot.name, "damaged file", *words) for words in snapshot.damage]
    if snapshot.plan is None:
        return damage
    found = {
        "diverged": divergence(snapshot),
        "spike": _rollback(snapshot) or _spike(snapshot),
        "waiting for data": _waiting(snapshot),
    }
    if not found["diverged"]:  # More text or budget would not help a run that has.
        found["memorising"] = _overfitting(snapshot)
        found["repeated source"] = _repeated_source(snapshot)
        found["little text"] = _worth_fine_tuning(snapshot)
        found["too few tokens"] = _too_few_tokens(snapshot)
        found["still improving"] = None if found["memorising"] else _still_improving(snapshot)
    return [Finding(snapshot.name, kind, *words) for kind, words in found.items() if words] + damage


def _comparable_losses(snapshot: RunSnapshot) -> np.ndarray:
    """Return the last training losses. An ensemble's student learns other targets than its members did."""
    losses = snapshot.history["loss"]
    if (snapshot.settings.training.ensemble or 1) == 1:
        return losses
    changes = np.flatnonzero(np.diff(snapshot.history["progress"] > MEMBERS_SHARE))
    return losses[changes[-1] + 1 :] if len(changes) else losses


def divergence(snapshot: RunSnapshot) -> tuple[str, str] | None:
    """Return a warning and advice if the loss ends no better than guessing, or far above its best.

    The training loss decides, because a validation loss also rises by overfitting.
    """
    losses, result = _comparable_losses(snapshot), snapshot.result
    if snapshot.plan is None or not len(losses):
        return None
    guessing = math.log(max(1, snapshot.plan.vocab_size))
    window = min(_SPIKE_BLOCK, math.ceil(len(losses) / 3))
    levels = np.median(losses[len(losses) % window :].reshape(-1, window), axis=1)
    if _only_batches_differ(snapshot, levels[-1], guessing):
        return None
    best, end = min(losses[0], levels.min()), levels[-1]
    if result and result.valid_loss and end > 0.9 * guessing:
        end = max(end, result.valid_loss)  # Only this shows what the last steps did.
    # A new model starts at the loss of guessing. One that has barely moved from there has not diverged.
    # But weights that overflow can bring it back to exactly there.
    collapsed = end > 0.999 * guessing and losses.max() > 2 * guessing
    if collapsed or (end >= guessing and (end > 1.02 * losses[0] or best < 0.95 * guessing)):
        sign = f"no better than guessing ({guessing:.2f})"
    elif end > best + max(1, best / 3):
        sign = f"far above its best of {best:.2f}"
    else:
        return None
    return f"Training diverged: the loss ends at {end:.5g}, {sign}.", f"{_lower_rate(snapshot)}."


def _only_batches_differ(snapshot: RunSnapshot, end: float, guessing: float) -> bool:
    """A trained model's loss differs more between batches than over the run, so it is held against its base."""
    result, losses = snapshot.result, snapshot.history["loss"]
    if not snapshot.settings.base:
        return False
    if result and result.valid_bits_per_byte and result.valid_bits_per_byte_before:
        return result.valid_bits_per_byte < result.valid_bits_per_byte_before
    return bool(end < losses[0] or (len(losses) < _FEWEST_BATCHES and end < 1.5 * guessing))


def _still_improving(snapshot: RunSnapshot) -> tuple[str, str] | None:
    history = snapshot.history
    scored = history.having("valid_loss")[1:]  # Anything is better than the first step.
    earlier = scored[history["tokens"][scored] <= 0.76 * snapshot.tokens]
    # An ensemble's student always gains to its end, which says nothing of what the text can give.
    if snapshot.result is None or not len(earlier) or (snapshot.settings.training.ensemble or 1) > 1:
        return None
    before, last = history["valid_loss"][[earlier[-1], scored[-1]]]
    if last > before * (1 - _NOTABLE_CHANGE) or last > history["valid_loss"][scored].min():
        return None
    share = 1 - history["tokens"][earlier[-1]] / snapshot.tokens
    advice = "Double the budget"
    if snapshot.epochs > EPOCHS_AS_GOOD_AS_FRESH:
        advice = f"Add text: this has been read {snapshot.epochs:.3g} times. Failing that, double the budget"
    how = f"{command(snapshot.run, 'resume')} {_doubled(snapshot)}"
    if SweepFolder.is_sweep(snapshot.run.path.absolute().parent):  # An extended run would leave the ranking.
        how = f"train or sweep anew with {_doubled(snapshot)}"
    elif snapshot.is_pretraining:  # The tuned model would gain nothing.
        how = "give the command with --chat again, with twice its budget"
    return (
        f"Validation loss fell from {before:.3f} to {last:.3f} over the last {share:.0%} of the run."
        " The falling learning rate explains part of that.",
        f"{advice}: {how}",
    )


def _doubled(snapshot: RunSnapshot) -> str:
    budget = snapshot.settings.budget
    if limit := snapshot.settings.time_limit:
        return f"--cost {2 * (budget.cost or 0):.15g} --time {duration_as_typed(2 * limit)}"
    if budget.cost is None and budget.time is not None:
        return f"--time {duration_as_typed(2 * budget.time)}"
    return " ".join(f"--{name} {2 * value:.15g}" for name, value in budget if value and name != "time")


def _overfitting(snapshot: RunSnapshot) -> tuple[str, str] | None:
    history = snapshot.history
    scored = history.having("valid_loss")
    if snapshot.plan is None or snapshot.epochs <= 1 or len(scored) < 2:
        return None
    valid_losses = history["valid_loss"][scored]
    span = max(1, len(history) // 100)
    gaps = valid_losses - [history["loss"][max(0, i + 1 - span) : i + 1].mean() for i in scored]
    # Validation text may simply be harder. That shows during the first epoch, before anything can be recalled.
    first_epoch = max(0, int(np.sum(history["tokens"][scored] <= snapshot.plan.epoch_tokens)) - 1)
    gap_growth, best = gaps[-1] - max(0, gaps[first_epoch]), valid_losses.argmin()
    is_falling = valid_losses[-1] < 0.999 * valid_losses[(len(valid_losses) - 1) * 3 // 4]
    if valid_losses[-1] > valid_losses[best] * (1 + _NOTABLE_CHANGE) and gaps[-1] > gaps[best]:
        sign = (
            f"Validation loss was lowest at step {history['step'][scored[best]]:,.0f} ({valid_losses[best]:.3f}),"
            f" and has risen to {valid_losses[-1]:.3f}."
        )
    elif snapshot.epochs > 2 and gap_growth > _OVERFITTING_GAP * valid_losses[-1] and not is_falling:
        sign = f"Training loss is {gaps[-1]:.2f} below validation loss, and the gap has grown."
    else:
        return None
    if snapshot.kept_step:
        sign += f" The model has the weights of step {snapshot.kept_step:,}."
    advice = dataset_class(snapshot.settings.data).overfitting_advice
    return f"{sign} The text has been read {snapshot.epochs:.3g} times.", advice


def _repeated_source(snapshot: RunSnapshot) -> tuple[str, str] | None:
    repeated = repetitions(snapshot.sources)
    return (
        (" ".join(text for text, _ in repeated), " ".join(advice for _, advice in repeated))
        if repeated
        else None
    )


def _worth_fine_tuning(snapshot: RunSnapshot) -> tuple[str, str] | None:
    advice = fine_tuning_advice(snapshot.run)
    return (f"{advice.reason}.", f"Try it: {advice.command}") if advice else None


def _too_few_tokens(snapshot: RunSnapshot) -> tuple[str, str] | None:
    plan, settings = snapshot.plan, snapshot.settings
    if plan is None or settings.base:  # A trained model brings tokens of its own.
        return None
    tokens = snapshot.tokens if snapshot.result else plan.expected_tokens
    workload = workload_of(snapshot.run.read_config())
    weights = workload.matrix_parameters
    # With bigram initialisation, take the lower mark (all the counted text is read), as the optimum is broad.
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


def _waiting(snapshot: RunSnapshot) -> tuple[str, str] | None:
    history = snapshot.history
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


def _rollback(snapshot: RunSnapshot) -> tuple[str, str] | None:
    marked = snapshot.history.having("skipped_batches")
    if not len(marked):
        return None
    return (
        f"The loss stopped being finite after step {snapshot.history['step'][marked[0]] - 1:,.0f}. The run rolled back"
        f" to there, and has skipped {snapshot.latest('skipped_batches'):,.0f} batches in all.",
        f"{_lower_rate(snapshot)}, or with training.precision=fp32.",
    )


def _spike(snapshot: RunSnapshot) -> tuple[str, str] | None:
    """Compare each block of steps with the median and the jitter of the block before it."""
    losses = _comparable_losses(snapshot)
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
    step = snapshot.history["step"][peak - len(losses)]
    jump = f"The loss jumped from {levels[worst]:.2f} to {losses[peak]:.2f} at step {step:,.0f}"
    if len(calm) and calm[0] == 1:
        return (
            f"{jump}, for that step only.",
            "One odd batch does little harm. If it recurs, look for garbled or foreign documents in the text.",
        )
    ending = f"and came back {calm[0]:,} steps later" if len(calm) else "and has not come back"
    return f"{jump}, {ending}.", f"{_lower_rate(snapshot)}, or with a larger training.batch_tokens."


def _lower_rate(snapshot: RunSnapshot) -> str:
    """Advise a third of the learning rate, or a usual one where that would still be far too high."""
    config = snapshot.run.read_config()
    usual = 0.02 if config.resolve_recipe().uses_muon else 0.003
    rate = min(config.training.learning_rate / 3, usual / 10 if config.base else usual)
    return f"Train again with a lower learning rate: --set training.learning_rate={rate:.2g}"
