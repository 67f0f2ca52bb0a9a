"""The command that `plan` leads with."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from overnight.addresses import public_name
from overnight.config import SETTINGS, as_flags
from overnight.config.requests import PlanRequest
from overnight.errors import shell_command
from overnight.planning.costs import CostEstimate, PricedMachine
from overnight.planning.fine_tuning import is_web_text
from overnight.planning.routes import best_assistant, best_fine_tuning, open_model_caveat
from overnight.setup.what_if import USUAL_SOURCE, text_tokens
from overnight.units import format_amount

# Any other setting describes the model or its training, which is then planned as it was asked for.
_LEAVES_THE_MODEL_OPEN = re.compile(
    r"price|budget\.(time|cost|epochs)|data\.(?!tokenizer|vocab_size).*|(vast|ssh|slurm)\..*"
    r"|training\.(device|precision|seed|log|replay|replay_share)"
)


@dataclass(frozen=True)
class Route:
    command: str
    hours: float
    cost: float | None
    memory_bytes: int | None
    machine: str
    base: str | None
    reason: str
    as_asked: bool
    """Whether the command makes the run that the rest of the plan describes."""


def best_route(
    request: PlanRequest,
    asked: CostEstimate,
    enough: CostEstimate | None,
    machines: Sequence[PricedMachine],
    is_reference: bool,
) -> Route | None:
    """Return None for a text or a model that is only imagined, which no command could train."""
    if request.parameters or text_tokens(request):
        return None
    facts = asked.forecast.facts
    is_open = request.config is None and all(map(_LEAVES_THE_MODEL_OPEN.fullmatch, request.overrides))
    # An open model has read the web already, and a prepared cache has a tokenizer of its own.
    may_fine_tune = is_open and facts.downloads and not is_web_text(facts.settings.data)
    assistant = may_fine_tune and is_reference and best_assistant(asked, machines)
    if found := assistant or (may_fine_tune and best_fine_tuning(asked, machines)):
        best, reason = found
    else:
        best = enough or asked
        if may_fine_tune:
            reason = "The budget is too small to fine-tune an open model, so it trains a new one."
        elif facts.documents:
            passages = format_amount(facts.documents.passages, "passage")
            reason = f"It makes an assistant of your base, which learns all {passages}."
        else:
            reason = f"It {'fine-tunes your base' if facts.base else 'trains a new model'}, as you ask."
            reason += "" if facts.base else f" {open_model_caveat(best)}"
        if enough:
            reason = f"{reason.strip()} The text cannot use more of the budget than this."
    return Route(
        command=_command(request, asked, best),
        hours=best.hours,
        cost=best.cost,
        memory_bytes=best.memory_bytes,
        machine=best.priced.name,
        base=best.forecast.facts.settings.base,
        reason=reason.strip(),
        as_asked=best is asked,
    )


def _command(request: PlanRequest, asked: CostEstimate, best: CostEstimate) -> str:
    given, settings, priced = dict(request.overrides), best.forecast.facts.settings, best.priced
    if not request.settings.data.sources:
        given["data.sources"] = USUAL_SOURCE
    if settings.base != asked.forecast.facts.settings.base:
        given |= {"base": settings.base, "training.lora": settings.training.lora}
        if settings.teaching.teacher != settings.base:
            given["teaching.teacher"] = settings.teaching.teacher
    if settings.budget.epochs and settings.budget.epochs != request.settings.budget.epochs:
        replaced = ("budget.", "training.max_epochs")
        given = {key: value for key, value in given.items() if not key.startswith(replaced)}
        given["budget.epochs"] = f"{settings.budget.epochs:g}"
    elif not request.settings.budget.given and settings.training.tokens_per_parameter:
        given["training.tokens_per_parameter"] = f"{settings.training.tokens_per_parameter:g}"
    # A machine with a price of its own is one that the user has.
    on = request.on or ("vast" if priced.rented and not request.settings.price else None)
    rents = str(on).strip().lower() == "vast"
    if request.on is None:  # `train` refuses the settings of a place where it does not run.
        elsewhere = ("slurm.",) if rents else ("slurm.", "ssh.", "vast.")
        given = {key: value for key, value in given.items() if not key.startswith(elsewhere)}
    if rents and priced.machine.hardware:
        given |= {
            "vast.gpu": priced.machine.hardware.name,
            "vast.gpus": priced.count if priced.count > 1 else None,
        }
    options = {"--config": request.config, "--on": on, "--procs": request.procs, "--out": request.out}
    words = [word for flag, value in options.items() if value for word in (flag, str(value))]
    return shell_command(
        "overnight", "train", *as_flags(_to_type(given)), *words, *["--yes"] * (request.yes and rents)
    )


def _to_type(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the sources, then the flags, then what only --set can say. No address keeps its credentials."""

    def public(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(public, value))
        return public_name(value) if isinstance(value, str) else value

    given = [key for key, value in settings.items() if value is not None]
    given.sort(key=lambda key: (key != "data.sources", not SETTINGS[key].usage))
    return {key: public(settings[key]) for key in given}
