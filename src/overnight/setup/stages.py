"""Stages: ordinary runs, one after another, that share a budget and a folder.

The run's own folder is the last stage, and holds the earlier ones. Until that stage begins, its `config.yaml` is the
request for them all. `planning.stages` says what the stages are. Here each gets its folder, and hands on to the next.
"""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from overnight import files
from overnight.config import Budget, Settings
from overnight.errors import OvernightError
from overnight.planning import constants
from overnight.planning.budgets import tokens_needed
from overnight.planning.speed import Machine
from overnight.planning.stages import plan_stages, stage_requests, tuning_budget
from overnight.reporter import Reporter
from overnight.run import Run
from overnight.setup.components import percent
from overnight.setup.inheritance import inherit
from overnight.setup.mixture import Mixture
from overnight.setup.request import reopen
from overnight.units import format_duration

if TYPE_CHECKING:
    from overnight.setup.from_pretrained import Base


def requests_of(run: Run, request: Settings) -> dict[Path, Settings]:
    """Return each stage's request by its folder. A later stage starts from the model of the one before it."""
    requests: dict[Path, Settings] = {}
    for name, settings in stage_requests(request).items():
        if requests:
            base = Run(run.path.absolute() / str(settings.base))
            data = settings.data.replace(tokenizer=str(base.tokenizer_path))
            settings = settings.replace(base=str(base.path), data=data)
        requests[run.path / name] = settings
    return requests


def create_run(path: Path, request: Settings, base: "Base | None" = None) -> Run:
    """Make the folder of a new run, and those of its earlier stages. The first stage gets the `base`."""
    *earlier, _ = requests = requests_of(Run(path), request)
    add_base = partial(base.move_into, settings=request) if base else None
    if not earlier:
        return Run.create(path, request, add_base)

    def add_stages(_: Run) -> None:
        for folder in earlier:
            Run.create(folder, requests[folder], add_base if folder == earlier[0] else None)

    return Run.create(path, request, add_stages, [folder.name for folder in earlier])


def next_stage(run: Run, reporter: Reporter, cache: Path | None = None) -> Run:
    """Return the stage that trains next, with its budget and its base. `cache` is what was prepared for it."""
    stage, requests = run.current, requests_of(run, run.settings)
    if len(requests) == 1:
        return run
    if missing := [folder for folder in requests if not Run.is_run(folder)]:
        raise OvernightError(
            f"{missing[0]} is missing.", f"Put it back, or train again: {run.repeat_command}"
        )
    asked, before = requests[stage.path], list(requests).index(stage.path) - 1
    if before >= 0 and stage.plan is None:
        _begin_after(Run(list(requests)[before]), stage, asked, run.settings, cache, reporter)
    elif stage.result is None:  # The run's budget or price may have changed.
        stage.write_settings(stage.settings.replace(budget=asked.budget, price=asked.price))
    return stage


def _begin_after(
    earlier: Run, stage: Run, asked: Settings, request: Settings, cache: Path | None, reporter: Reporter
) -> None:
    """Give a stage its base, and what is left of the budget. Its config changes last, so this can be repeated."""
    from overnight.setup.from_pretrained import Base

    if cache:
        asked = asked.replace(data=asked.data.replace(sources=[str(cache)]))
    asked = asked.replace(budget=_budget_after(earlier, asked, request))
    base = Base.find(asked)
    settings = inherit(asked, base.outline, reporter)
    files.remove(stage.base_path)
    base.move_into(stage, settings)
    stage.write_settings(settings)
    reporter.info(f"The pretrained model is kept in {earlier.path}. Now it is tuned on conversations.")


def _budget_after(earlier: Run, asked: Settings, request: Settings) -> Budget:
    result = earlier.result
    assert result
    budget = tuning_budget(request, result.steps, result.tokens)
    if budget.time is None:
        return budget
    # The clock goes on. But what was set aside for setting up would take a few conversations through many epochs.
    tokens = constants.CHAT_EPOCHS * Mixture(asked, Reporter()).text().tokens(
        earlier.require_plan().vocab_size
    )
    cautious = constants.CHAT_SET_UP_SECONDS + 5 * tokens * result.train_seconds / result.tokens
    return Budget(epochs=constants.CHAT_EPOCHS) if cautious < budget.time - result.seconds else budget


def split_budget(run: Run, stage: Run, machine: Machine, spent: float, reporter: Reporter) -> None:
    """Before the first stage is planned, divide the budget for this machine. The run records the share."""
    if stage.path == run.path or stage.plan or stage.path != run.stages[0].path:
        return
    request = run.settings
    if not all(section.share for section in request.later.values()):
        # On a host, only the stage's own settings name its text.
        whole = stage.settings.replace(budget=request.budget, **request.later)
        facts = reopen(whole, stage.base, Reporter()).facts
        _, *later = plan_stages(facts, machine, (request.budget.time or spent) - spent)
        run.write_settings(request := request.with_later("share", [each.share for each in later]))
        next_stage(run, reporter)
    left = percent(sum(section.share or 0 for section in request.later.values()))
    reporter.info(f"Pretraining comes first, and leaves {left} of the budget for tuning.")


def prepare_ahead(run: Run, stage: Run, spent: float, reporter: Reporter) -> Path | None:
    """Under a time budget, make the next stage's cache before this one trains, and return its folder.

    This stage can give up the time that it takes, and the next could not. This one's tokenizer is known by now.
    """
    if stage.path == run.path or (request := run.settings).budget.time is None:
        return None
    requests, plan, share = requests_of(run, request), stage.require_plan(), request.chat.share or 0
    asked = list(requests.values())[list(requests).index(stage.path) + 1]
    tokens = tokens_needed(request.budget, round(plan.expected_tokens * share / (1 - share)))
    mixture, unseen = Mixture(asked, reporter), stage.settings.analysis.tokens
    (cache,) = mixture.in_time(
        lambda seconds: mixture.caches(None, [tokens], unseen, seconds=seconds),
        (plan.budget.time or 0) - spent,
    )
    return cache.path


def warn_of_unspent(run: Run, allowed: float | None, seconds: float, reporter: Reporter) -> None:
    """Say why the last stage was given epochs, if that leaves over a tenth of the time `allowed`."""
    if allowed and seconds < 0.9 * allowed and not run.settings.budget.time:
        reporter.info(
            f"{format_duration(allowed - seconds)} of the budget are not spent:"
            " more passes over so few conversations would make the model worse."
        )


def warn_of_tuning_budget(run: Run, overrides: Mapping[str, Any], reporter: Reporter) -> None:
    """Whoever repeats the first command's budget does not expect all of it to go to tuning."""
    units = [unit for unit in ("steps", "tokens", "epochs") if f"budget.{unit}" in overrides]
    if units and run.stages and not run.settings.later:
        reporter.warn(f"Pretraining is over, so --{units[0]} counts the tuning alone.")
