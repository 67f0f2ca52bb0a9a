"""An assistant's budget: the rounds of questions that a teacher writes, and the tuning on them."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

from overnight.config import Budget, Settings, TeachingSettings
from overnight.errors import OvernightError
from overnight.planning import constants
from overnight.planning.budgets import require_budget
from overnight.planning.choices import RunPlan, resolve
from overnight.planning.facts import USUAL_BYTES_PER_TOKEN, CorpusStats, Documents, Facts
from overnight.planning.sizes import power_of_two
from overnight.planning.speed import Machine
from overnight.units import duration_as_typed, format_amount, format_duration


@dataclass(frozen=True)
class Writing:
    rounds: int
    tokens: int
    seconds: float
    """The expected time. Under a time budget the teacher is stopped at `MOST_WRITING_SHARE` of it."""


def _tuning_request(facts: Facts, documents: Documents, epoch_tokens: float) -> Settings:
    """Return the request with the choices that suit a few facts in many wordings.

    Small batches give more steps. The lower blocks, left as they are, already know which words mean the same.
    """
    request, training = facts.settings, facts.settings.training
    context = request.model.context or math.gcd(documents.context, training.batch_tokens or 0)
    chosen: dict[str, Any] = {
        "batch_tokens": context * power_of_two(max(1, constants.ASSISTANT_ROWS(epoch_tokens)))
    }
    if request.budget.time is not None and not request.vast.spend_all:
        chosen["max_epochs"] = float(constants.MOST_ASSISTANT_EPOCHS)
    if facts.base and facts.base.foreign and not (training.lora or training.for_tables):
        chosen["trained_layers"] = math.ceil(
            constants.ASSISTANT_SHARE_OF_LAYERS * (request.model.layers or 1)
        )
    if training.memorize is None:
        chosen["memorize"] = True
    return request.replace(
        teaching=TeachingSettings(),
        model=request.model.replace(context=context),
        data=request.data.replace(conversations=True, valid_size=0),
        training=training.replace(
            **{name: each for name, each in chosen.items() if not getattr(training, name)}
        ),
    )


def plan_assistant(
    facts: Facts, machine: Machine, seconds: float, must_start: bool = False
) -> tuple[Writing, Facts, RunPlan]:
    """Return the writing, and the facts and plan of the tuning. A budget that misses passages is refused."""
    require_budget(facts.settings)
    planner, request = _Planner(facts, machine), facts.settings
    budget, most = request.budget, constants.MOST_ASSISTANT_EPOCHS
    if not (rounds := request.teaching.rounds):
        if budget.epochs:  # The epochs at which a time budget ends have as many questions as it has.
            rounds = min(constants.MOST_ROUNDS, math.ceil(constants.MOST_ROUNDS * budget.epochs / most))
        else:
            tried = range(constants.MOST_ROUNDS, 1, -1)
            affordable = (n for n in tried if planner.buys(n, 1 + constants.REPEATED_ROUNDS / n, seconds))
            rounds = next(affordable, 1)
    if not must_start and not planner.buys(rounds, 1, seconds):
        raise planner.refusal(rounds, seconds)
    writing, tuning = planner.writing(rounds), planner.tuning(rounds)
    if budget.time:
        spent = min(writing.seconds, constants.MOST_WRITING_SHARE * seconds)
        writing, seconds = dataclasses.replace(writing, seconds=spent), seconds - spent

    def plan_of(tuning: Facts) -> RunPlan:
        return resolve(tuning.settings, tuning.text, machine, seconds, facts.base, must_start=True)

    plan, training = plan_of(tuning), tuning.settings.training
    if training.trained_layers and not training.learning_rate:
        epochs = plan.tokens / max(1, tuning.text.tokens(plan.config.model.vocab_size))
        scale = constants.ASSISTANT_LR_SCALE(max(2, rounds * min(epochs, training.max_epochs or epochs)))
        rate = float(f"{scale * plan.config.training.learning_rate:.3g}")
        tuning = tuning.with_settings(training=training.replace(learning_rate=rate))
    return writing, tuning, plan_of(tuning)


class _Planner:
    def __init__(self, facts: Facts, machine: Machine) -> None:
        assert facts.documents
        self._facts, self._documents, self._machine = facts, facts.documents, machine
        passages, each = (
            facts.documents.passages,
            facts.documents.asking_tokens + facts.documents.answer_tokens,
        )
        self._round_tokens = passages * constants.ROWS_PER_ROUND * each
        self._quiz_tokens = round(2 * min(passages, constants.QUIZ_QUESTIONS) * each)

    def writing(self, rounds: int) -> Writing:
        documents, machine = self._documents, self._machine
        each = constants.TEACHER_TOKENS_PER_PASSAGE + documents.answer_tokens
        tokens = round(rounds * documents.passages * each)
        if documents.teacher_parameters is None:
            return Writing(rounds, tokens, tokens / constants.REMOTE_TEACHER_TOKENS_PER_SECOND)
        return Writing(rounds, tokens, machine.generating_seconds(documents.teacher_parameters, tokens))

    def tuning(self, rounds: int) -> Facts:
        per_token = self._facts.text.bytes_per_token or USUAL_BYTES_PER_TOKEN
        size = rounds * self._round_tokens * per_token
        text = CorpusStats(size, self._facts.text.vocab_size, per_token, packed=True, shares_prompts=True)
        request = _tuning_request(self._facts, self._documents, rounds * self._round_tokens)
        return Facts(request, text, self._facts.base)

    def cost(self, rounds: int, epochs: float) -> float:
        """Return what so many rounds and epochs take, in the budget's own unit."""
        budget, machine, tuning = self._facts.settings.budget, self._machine, self.tuning(rounds)
        if budget.epochs:
            return epochs
        tokens = epochs * rounds * self._round_tokens
        if budget.tokens:
            return tokens
        training = tuning.settings.training.replace(max_epochs=None)
        asked = tuning.settings.replace(
            budget=budget if budget.steps else Budget(epochs=epochs), training=training
        )
        plan = resolve(asked, tuning.text, machine, base=tuning.base, must_start=True)
        steps = tokens / (batch := plan.config.training.batch_tokens)
        if budget.steps:
            return steps
        stepping = steps * machine.step_seconds(plan.workload, batch) / constants.SHARE_OF_TIME_IN_STEPS
        # Nothing is known of the speed at an address, so there only the deadline limits the writing.
        writing = self.writing(rounds).seconds if self._documents.teacher_parameters else 0
        asking = machine.generating_seconds(plan.workload.model.parameters, self._quiz_tokens)
        return max(stepping + writing + asking, writing / constants.MOST_WRITING_SHARE)

    def buys(self, rounds: int, epochs: float, seconds: float) -> bool:
        budget = self._facts.settings.budget
        return self.cost(rounds, epochs) <= (budget.epochs or budget.tokens or budget.steps or seconds)

    def refusal(self, rounds: int, seconds: float) -> OvernightError:
        """Name a budget that learns the passages. It is well above the least, so another timing accepts it too."""
        settings = self._facts.settings
        budget, enough = settings.budget, self.cost(rounds, constants.MOST_ASSISTANT_EPOCHS)
        needed = enough if budget.time is None else enough + budget.time - seconds
        return too_small(settings, self._documents.passages, needed)


def too_small(settings: Settings, passages: int, needed: float) -> OvernightError:
    """Refuse a budget, and name one that holds what is `needed`: seconds, or else the budget's own unit."""
    budget = settings.budget
    if budget.time is None:
        unit = "epochs" if budget.epochs else "tokens" if budget.tokens else "steps"
        remedy = f"Give --{unit} {math.ceil(needed)} or more"
    else:
        time = 60 * math.ceil(constants.SAFETY_FACTOR * needed / 60)
        remedy = f"Give --time {duration_as_typed(time)} or more"
        if budget.cost:
            dollars = math.ceil((settings.price or 0) * time / 36) / 100
            bought = f"Give --cost {dollars:g} or more, which buys {format_duration(time)}"
            remedy = f"{remedy}, and --cost {dollars:g} or more" if settings.time_limit else bought
    return OvernightError(
        f"The budget is too small to cover all {format_amount(passages, 'passage')}.",
        f"{remedy}, or fewer documents. To learn a text's style, such as a novel's, and no answers, add --as-text.",
    )
