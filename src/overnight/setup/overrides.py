"""What may change when a run is resumed: its total budget, how it is run and regularised, but no more."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from overnight import migrations
from overnight.config import Settings, Use, flatten, load_settings, names_for
from overnight.errors import JobFailed, OvernightError
from overnight.planning.budgets import max_steps, require_budget, total_steps
from overnight.reporter import Reporter
from overnight.run import Run
from overnight.setup.inheritance import refuse_hf_dropout
from overnight.setup.recovery import moved_text
from overnight.setup.request import open_later
from overnight.setup.stages import requests_of
from overnight.units import format_count, format_duration

_CHANGEABLE = ("budget.", "slurm.", "ssh.", "vast.", *names_for(Use.RESUME))
_CHOSEN_ONCE = ("training.dropout", "training.bpe_dropout", "training.weight_decay")
_SHORTEST_EXTENSION_SECONDS = 5


def apply_overrides(run: Run, overrides: Mapping[str, Any], reporter: Reporter | None = None) -> None:
    """Check the overrides and write them. Until `keep_overrides`, the earlier config stays beside the new one.

    Only the process that trains can check the device, its memory and the text, perhaps on another machine.
    """
    reporter = reporter or Reporter()
    with run.locked():
        migrations.rearrange(run.path)
        stage, new = run.current, _changed(run, overrides)
        if new.chat != run.settings.chat:
            new = _with_moved_chat(run, new, reporter)
        if stage is run:
            _write(run, _checked(run, new, reporter))
            return
        # The stage under way takes all that concerns it, and its share of a new budget.
        own = {key: value for key, value in flatten(overrides) if not key.startswith(("budget.", "chat."))}
        budget = requests_of(run, new)[stage.path].budget
        require_budget(new)
        settings = _changed(stage, own)
        if new.budget != run.settings.budget:
            settings = settings.replace(budget=budget)
        with stage.locked():
            _write(stage, settings := _checked(stage, settings, reporter))
        if _places(new) != _places(run.settings):
            data = new.data.replace(sources=settings.data.sources, valid=settings.data.valid)
            new = new.replace(data=data, training=new.training.replace(replay=settings.training.replay))
        _write(run, new)


def _changed(run: Run, overrides: Mapping[str, Any]) -> Settings:
    old, new = run.settings, load_settings(run.config_path, overrides)
    before = dict(flatten(old.model_dump()))
    if old.price is None:  # Once given it is fixed: the time spent so far was paid for at that price.
        before["price"] = new.price
    for key, value in flatten(new.model_dump()):
        moved = key == "training.replay" and value and before.get(key)
        if value != before.get(key) and not (moved or key.startswith(_CHANGEABLE)):
            raise OvernightError(
                f"{key} is fixed once a run has begun.", "Leave it out, or start a new run with it."
            )
        if value is None and before.get(key) is not None and key in _CHOSEN_ONCE and run.plan:
            raise OvernightError(f"{key} is chosen automatically only for a new run.", "Give a number.")
    return new


def _with_moved_chat(run: Run, new: Settings, reporter: Reporter) -> Settings:
    if not (run.settings.chat.sources and new.chat.sources):
        raise OvernightError(
            "chat.sources is fixed once a run has begun.", f"To tune this run, train --from {run.path}."
        )
    return open_later(new, None, reporter)[0]


def _checked(run: Run, new: Settings, reporter: Reporter) -> Settings:
    """Return what to record of the new settings, once their budget and text are known to suit the run."""
    old = run.settings
    refuse_hf_dropout(new, run.base)
    if new.budget != old.budget:
        require_budget(new)
        _refuse_spent_budget(run, new, reporter)
    if _places(new) != _places(old):
        new = moved_text(run, new, reporter)
    if run.finished and new.budget == old.budget and run.model_path.exists():
        return _for_finished_run(old, new)
    return new


def _write(run: Run, settings: Settings) -> None:
    _earlier_config(run).write_bytes(run.config_path.read_bytes())
    run.write_settings(settings)


def _places(settings: Settings) -> tuple[object, ...]:
    return settings.data.sources, settings.data.valid, settings.training.replay


def _for_finished_run(old: Settings, new: Settings) -> Settings:
    """Nothing is trained, so nothing checks how it would be. The config must stay true to the model, too."""
    used = {key: getattr(new.training, key) for key in ("replay", "log")}
    return new.replace(data=new.data.replace(workers=old.data.workers), training=old.training.replace(**used))


def keep_overrides(run: Run) -> None:
    for each in (run, *run.stages):
        _earlier_config(each).unlink(missing_ok=True)


@contextmanager
def overrides_undone_if_refused(run: Run) -> Iterator[None]:
    try:
        yield
    except (OvernightError, JobFailed):
        if not run.in_use:
            for each in (run, *run.stages):
                with suppress(FileNotFoundError):  # There were none, or another rank has undone them.
                    _earlier_config(each).replace(each.config_path)
        raise


def _earlier_config(run: Run) -> Path:
    return run.path / ".earlier-config.yaml"


def _refuse_spent_budget(run: Run, settings: Settings, reporter: Reporter) -> None:
    from overnight.training.checkpoints import last_sound_checkpoint, read_train_state

    plan, batch = run.plan, settings.training.batch_tokens
    if plan is None or batch is None:
        if (
            run.stages
            and (settings.budget.time or math.inf) < run.earlier_seconds + _SHORTEST_EXTENSION_SECONDS
        ):
            raise OvernightError(
                f"A budget is the run's total, and pretraining took {format_duration(run.earlier_seconds)}.",
                "Give a larger one.",
            )
        return
    checkpoint = last_sound_checkpoint(run, reporter)
    if checkpoint is None and run.result is not None:
        raise OvernightError(
            f"{run.path} has no checkpoint left to extend it from.", "Put its checkpoints folder back."
        )
    state = read_train_state(checkpoint) if checkpoint else None
    if state and state.budget == settings.budget:
        return  # An extension that never began is being taken back.
    step, seconds = (state.step, state.seconds) if state else (0, 0.0)
    if step >= (max_steps(settings, batch, plan.epoch_tokens) or math.inf):
        raise OvernightError(
            f"More time would not be spent: the text has been read {settings.training.max_epochs:g} times.",
            "Start a new run with more text, or raise training.max_epochs with --set.",
        )
    steps = total_steps(settings.budget, batch, plan.epoch_tokens)
    if (
        settings.budget.epochs
        and not plan.mixture_epoch
        and plan.text.fingerprinted_tokens < plan.text.tokens
    ):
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
