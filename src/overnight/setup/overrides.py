"""What may change when a run is resumed: its total budget, how it is run and regularised, but no more."""

from collections.abc import Mapping
from typing import Any

from overnight.config import Settings, flatten, load_settings
from overnight.errors import OvernightError
from overnight.planning.budgets import require_budget, total_steps
from overnight.reporter import Reporter
from overnight.run import Run
from overnight.setup.inheritance import refuse_hf_dropout
from overnight.setup.recovery import moved_sources
from overnight.units import format_count, format_duration

_REVISABLE = (
    "budget.",
    "data.sources",
    "data.valid",
    "data.workers",
    "slurm.",
    "ssh.",
    "training.activation_checkpointing",
    "training.checkpoint_every",
    "training.compile",
    "training.device",
    "training.dropout",
    "training.eval_every",
    "training.keep_checkpoints",
    "training.micro_batch",
    "training.parallel",
    "training.precision",
    "training.tensorboard",
    "vast.",
    "training.weight_decay",
)
_SHORTEST_EXTENSION_SECONDS = 5


def revise(run: Run, overrides: Mapping[str, Any], reporter: Reporter | None = None) -> None:
    reporter = reporter or Reporter()
    with run.locked():
        old, new = run.settings, load_settings(run.config_path, overrides)
        before = dict(flatten(old.model_dump()))
        if old.price is None:  # Once given it is fixed: the time spent so far was paid for at that price.
            before["price"] = new.price
        for key, value in flatten(new.model_dump()):
            moved = key == "training.replay" and value and before.get(key)
            if value != before.get(key) and not (moved or key.startswith(_REVISABLE)):
                raise OvernightError(
                    f"{key} is fixed once a run has begun.", "Leave it out, or start a new run with it."
                )
        refuse_hf_dropout(new, run.base)
        if new.budget != old.budget:
            require_budget(new)
            _refuse_spent_budget(run, new, reporter)
        if (new.data.sources, new.data.valid) != (old.data.sources, old.data.valid):
            new = new.replace(data=moved_sources(run, new.data, reporter))
        run.write_settings(new)


def _refuse_spent_budget(run: Run, settings: Settings, reporter: Reporter) -> None:
    from overnight.training.checkpoints import last_sound_checkpoint, read_train_state

    plan, batch = run.plan, settings.training.batch_tokens
    if plan is None or batch is None:
        return
    checkpoint = last_sound_checkpoint(run, reporter)
    if checkpoint is None and run.result is not None:
        raise OvernightError(
            f"{run.path} has no checkpoint left to extend it from.", "Put its checkpoints folder back."
        )
    position = read_train_state(checkpoint) if checkpoint else None
    if position and position.budget == settings.budget:
        return  # An extension that never began is being taken back.
    step, seconds = (position.step, position.seconds) if position else (0, 0.0)
    steps = total_steps(settings.budget, batch, plan.text.tokens)
    if settings.budget.epochs and plan.text.fingerprinted_tokens < plan.text.tokens:
        return  # The cache holds only a part of the text, so an epoch is longer than it can say.
    if (
        steps <= step
        if steps is not None
        else (settings.budget.time or 0) < seconds + _SHORTEST_EXTENSION_SECONDS
    ):
        raise OvernightError(
            f"A budget is the run's total, and this one leaves nothing to add to the {step:,} steps,"
            f" {format_count(step * batch)} tokens and {format_duration(seconds)} already spent.",
            "Give a larger one.",
        )
