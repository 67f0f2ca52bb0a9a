"""The best use of a budget on a text: a new model, or an open one that is fine-tuned, and on which machine."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress

from overnight.config import Budget, TeachingSettings
from overnight.errors import OvernightError
from overnight.planning import constants, fine_tuning
from overnight.planning.budgets import enough_epochs
from overnight.planning.costs import CostEstimate, PricedMachine, estimate_cost
from overnight.planning.facts import USUAL_BYTES_PER_TOKEN, CorpusStats, Documents, Facts
from overnight.planning.fine_tuning import OpenModel, fewest_tokens
from overnight.planning.memory import USUAL_LORA_RANK
from overnight.planning.rental import RentalPricer
from overnight.units import format_count

_ALL_OF_THE_TEXT = "It is the largest open model that the budget takes through all of the text."
_NEW_IS_RIGHT = "A new model is still right if its weights must come from your text alone."


def best_fine_tuning(new: CostEstimate, machines: Sequence[PricedMachine]) -> tuple[CostEstimate, str] | None:
    """Return the best fine-tuning inside the budget of a `new` model, and the reason.

    That is the largest base that gets through the text, for as many epochs as help, on the cheapest machine.
    """
    facts, budget = new.forecast.facts, new.forecast.facts.settings.budget
    # Where the memory is not known, only the smallest is likely to fit.
    models = fine_tuning.OPEN_MODELS[: None if any(each.machine.hardware for each in machines) else 1]
    training = facts.settings.training.replace(memorize=facts.is_faq)
    for model in reversed(models):
        tuning = facts.settings.replace(base=model.name, training=training)
        most = enough_epochs(tuning, facts.text, model.vocab_size)
        for epochs in [budget.epochs] if budget.epochs else range(most, 0, -1):
            estimates = _on_each(machines, facts, model, Budget(epochs=epochs))
            if within := [each for each in estimates if _is_within(each, new)]:
                return min(within, key=lambda each: each.cost or 0), _reason(model, _ALL_OF_THE_TEXT)
    if not (budget.time or budget.cost):
        return None

    def furthest(model: OpenModel) -> CostEstimate | None:
        return max(
            _on_each(machines, facts, model, budget), key=lambda each: each.forecast.tokens, default=None
        )

    best, model = furthest(models[0]), models[0]
    if best is None or best.forecast.tokens < fewest_tokens(facts.text.tokens(model.vocab_size)):
        return None
    if best.forecast.epochs < 1:
        return best, _reason(model, "The budget takes it through a part of the text.")
    # A rental in epochs has larger reserves than one in dollars, so the dollars may still get through the text.
    for larger in models[1:]:
        if (estimate := furthest(larger)) is None or estimate.forecast.epochs < 1:
            break
        best, model = estimate, larger
    return best, _reason(model, _ALL_OF_THE_TEXT)


def best_assistant(new: CostEstimate, machines: Sequence[PricedMachine]) -> tuple[CostEstimate, str] | None:
    """Return the largest chat model that the budget of a `new` model makes an assistant of, and the reason."""
    facts, models = new.forecast.facts, fine_tuning.OPEN_MODELS
    documents = Documents(
        passages=math.ceil(facts.text.bytes / constants.USUAL_PASSAGE_BYTES),
        asking_tokens=constants.USUAL_ASKING_TOKENS,
        answer_tokens=constants.USUAL_PASSAGE_BYTES / USUAL_BYTES_PER_TOKEN,
        context=constants.ASSISTANT_CONTEXT,
        teacher_parameters=None,
    )
    for model in reversed(models[: None if any(each.machine.hardware for each in machines) else 1]):
        teacher = models[1] if model is models[0] else model  # The smallest writes poor questions.
        teaching = dataclasses.replace(
            facts.with_settings(teaching=TeachingSettings(teacher=teacher.chat_name)),
            text=CorpusStats(facts.text.bytes, packed=True),
            documents=dataclasses.replace(documents, teacher_parameters=teacher.parameters),
        )
        for epochs in range(constants.MOST_ASSISTANT_EPOCHS, 1, -1):
            estimates = _on_each(machines, teaching, model, Budget(epochs=epochs))
            if within := [each for each in estimates if _is_within(each, new)]:
                return min(within, key=lambda each: each.cost or 0), (
                    "It makes an assistant that answers questions about these documents, of the largest open model"
                    " that the budget takes through every passage (Apache 2.0). For a model that writes on in their"
                    f" style, give --from {model.name} in its place. {_NEW_IS_RIGHT}"
                )
    return None


def _reason(model: OpenModel, why: str) -> str:
    return (
        f"Continuing an open model should beat a new one: this one has already read"
        f" {format_count(model.pretraining_tokens)} tokens (quoted; Apache 2.0). {why} {_NEW_IS_RIGHT}"
    )


def open_model_caveat(new: CostEstimate) -> str:
    """Say so if even the smallest open model has had far more compute than a new one would."""
    model = fine_tuning.OPEN_MODELS[0]
    times = 6 * model.parameters * model.pretraining_tokens / new.flops
    if times < 2:
        return ""
    return (
        f"For quality alone, continuing an open model beats it: --from {model.name} has had"
        f" about {float(f'{times:.2g}'):,.0f} times this compute (quoted). {_NEW_IS_RIGHT}"
    )


def _on_each(
    machines: Sequence[PricedMachine], facts: Facts, model: OpenModel, budget: Budget
) -> Iterator[CostEstimate]:
    """Yield an estimate for each machine that holds the model: with all its weights, or else with LoRA."""
    # A text that has been counted keeps its count: the base's tokenizer is not worth a download.
    text = dataclasses.replace(facts.text, vocab_size=model.vocab_size)
    tuning = dataclasses.replace(facts, text=text, base=model).with_settings(
        base=model.chat_name if text.packed else model.name,
        recipe="classic",
        model=model.shape,
        budget=budget,
    )
    for priced in machines:
        for rank in (None, USUAL_LORA_RANK):
            with suppress(OvernightError):
                training = facts.settings.training.replace(lora=rank)
                estimate = estimate_cost(tuning.with_settings(training=training), priced)
                if estimate.memory_bytes or not priced.machine.hardware:
                    yield estimate
                    break


def _is_within(estimate: CostEstimate, new: CostEstimate) -> bool:
    settings, made, priced = new.forecast.facts.settings, estimate.forecast, estimate.priced
    if cost := settings.budget.cost:
        most = estimate.cost or 0
        if priced.rented:
            most = sum(
                RentalPricer(made.facts).terms(priced.listing, made).cautious_items(made.seconds).values()
            )
        return most <= cost and 3600 * estimate.hours <= (settings.time_limit or float("inf"))
    # Under a budget in epochs, a rental's set-up may take longer than the new model would train.
    spare = constants.SET_UP_SECONDS if priced.rented and not settings.budget.time else 0
    return made.seconds <= new.forecast.seconds + spare
