"""From the facts of a request to its stages, each an ordinary run with a share of the budget."""

import dataclasses
from dataclasses import dataclass

from overnight.config import Budget, ChatSettings, DataSettings, Settings, TrainingSettings, Use, names_for
from overnight.planning import constants
from overnight.planning.assistant import Writing, plan_assistant
from overnight.planning.budgets import scoring_seconds
from overnight.planning.choices import RunPlan, resolve
from overnight.planning.facts import Facts
from overnight.planning.sizes import as_settings, longest_context
from overnight.planning.speed import Machine

PRETRAINED = "pretrained"
_FEWEST_TUNING_TOKENS = 8192
_MOST_TUNING_SHARE = 0.5
_SPARE_SHARE_OF_TIME = 0.01


@dataclass(frozen=True)
class Stage:
    name: str
    facts: Facts
    plan: RunPlan
    share: float = 1.0
    writing: Writing | None = None
    """An assistant's questions are written before this stage, in its folder."""

    @property
    def settings(self) -> Settings:
        """The request for an ordinary run. A later stage's `base` is the folder of the stage before it."""
        return self.facts.settings


def plan_stages(facts: Facts, machine: Machine, seconds: float = 0.0) -> list[Stage]:
    """Plan a request for a machine. The `seconds` that are left count only under a time budget."""
    request = facts.settings
    if facts.documents:
        writing, tuning_facts, plan = plan_assistant(facts, machine, seconds)
        return [Stage("tuning", tuning_facts, plan, writing=writing)]
    whole = plan_run(facts, machine, seconds)
    if not facts.later:
        return [Stage("training", facts, whole)]
    (chat,) = facts.later
    share = request.chat.share or _tuning_share(request, chat, whole, machine)
    request = request.replace(chat=request.chat.replace(share=share))
    first = dataclasses.replace(facts, settings=stage_requests(request)[PRETRAINED], later=())
    reserved = share * (request.budget.time or 0)
    pretraining = plan_run(first, machine, seconds - reserved)
    steps = pretraining.tokens // pretraining.config.training.batch_tokens
    budget = tuning_budget(request, steps, pretraining.tokens)
    tuning = _plan_tuning(chat, pretraining, budget, machine, reserved)
    return [
        Stage("pretraining", first, pretraining, 1 - share),
        Stage("tuning", chat.with_settings(budget=budget), tuning, share),
    ]


def plan_run(facts: Facts, machine: Machine, seconds: float = 0.0, must_start: bool = False) -> RunPlan:
    """Plan one ordinary run, which takes all of the budget."""
    return resolve(facts.settings, facts.text, machine, seconds, facts.base, must_start)


def stage_requests(request: Settings) -> dict[str, Settings]:
    """Return each stage's request by its folder, in order. The last has the whole budget, to take what is left."""
    if not request.chat.sources:
        return {"": request}
    budget = _less(request.budget, request.chat.share) if request.chat.share else request.budget
    return {PRETRAINED: request.replace(budget=budget, chat=ChatSettings()), "": _tuning_request(request)}


def _less(budget: Budget, share: float) -> Budget:
    kept = {unit: (1 - share) * amount for unit, amount in budget if amount and unit != "cost"}
    counted = {unit: max(1, int(kept[unit])) for unit in kept.keys() & {"tokens", "steps"}}
    return Budget(**kept | counted)


def _tuning_request(request: Settings) -> Settings:
    """Return the request for tuning on `--chat`, but for what it inherits from the pretrained model."""
    chat, data = request.chat, request.data
    # None at all, or a share, holds for both stages. A size in bytes was meant for the text.
    valid_size = data.valid_size if data.valid_size == 0 or isinstance(data.valid_size, str) else None
    conversations = DataSettings(conversations=True, dedup=data.dedup, workers=data.workers).replace(
        **chat.model_dump(exclude={"share"}), valid_size=valid_size
    )
    return Settings().replace(
        **{name: getattr(request, name) for name in ("price", "budget", "slurm", "ssh", "vast")},
        base=PRETRAINED,
        data=conversations,
        training=TrainingSettings().replace(
            **request.training.model_dump(include=names_for(Use.STAGES, "training"))
        ),
    )


def tuning_budget(request: Settings, steps: int, tokens: int) -> Budget:
    """Return what pretraining's steps and tokens leave. A time budget stays as it is, since the clock goes on."""
    budget = request.budget
    if budget.time is not None:
        return budget
    if budget.steps:
        return Budget(steps=max(1, budget.steps - steps))
    total = budget.tokens or round(tokens / (1 - (request.chat.share or 0)))
    return Budget(tokens=max(1, total - tokens))


def _tuning_share(request: Settings, chat: Facts, whole: RunPlan, machine: Machine) -> float:
    """Set aside what a few epochs of the conversations take, given what the `whole` budget would buy."""
    if seconds := request.budget.time:
        # A tuning token costs more than a pretraining one: it has the whole softmax, and a longer context.
        wanted = _plan_tuning(chat, whole, Budget(epochs=constants.CHAT_EPOCHS), machine)
        stepping = min(constants.MOST_CHAT_SHARE * seconds, stepping_seconds(wanted, machine))
        share = _SPARE_SHARE_OF_TIME + (stepping + _tuning_overhead(chat, wanted, machine)) / seconds
    else:
        tokens = constants.CHAT_EPOCHS * chat.text.tokens(whole.config.model.vocab_size)
        share = min(constants.MOST_CHAT_SHARE, tokens / whole.tokens)
        if not request.budget.steps:
            share = max(share, _FEWEST_TUNING_TOKENS / whole.tokens)
    return float(f"{min(share, _MOST_TUNING_SHARE):.3g}")


def _tuning_overhead(chat: Facts, tuning: RunPlan, machine: Machine) -> float:
    """Return the seconds in which the model is loaded, compiled, scored before and after, and saved."""
    config = tuning.config
    scoring = 2 * constants.SAFETY_FACTOR * scoring_seconds(config, config.model, chat.text, machine)
    compiling = machine.compile_seconds if config.training.compile else 0
    return constants.CHAT_SET_UP_SECONDS + scoring + compiling + constants.SHUTDOWN_SECONDS


def _plan_tuning(
    chat: Facts, pretraining: RunPlan, budget: Budget, machine: Machine, seconds: float = 0.0
) -> RunPlan:
    model, vocab_size = as_settings(pretraining.config.model), pretraining.config.model.vocab_size
    text = dataclasses.replace(chat.text, vocab_size=chat.text.vocab_size or vocab_size)
    # Until the conversations are measured, they are taken to need the usual context.
    usual = max(model.context or 0, constants.USUAL_CHAT_CONTEXT)
    usual = min(usual, max(constants.CHAT_CONTEXT_RANGE[0], longest_context(text.tokens(vocab_size))))
    facts = dataclasses.replace(chat, text=text).with_settings(
        recipe=pretraining.config.recipe, model=model.replace(context=chat.settings.model.context or usual)
    )
    if budget.time is None:
        return plan_run(facts.with_settings(budget=budget), machine)
    wanted = plan_run(facts.with_settings(budget=Budget(epochs=constants.CHAT_EPOCHS)), machine)
    seconds -= _tuning_overhead(chat, wanted, machine)
    if stepping_seconds(wanted, machine) <= seconds:
        return wanted
    tokens = round(wanted.tokens * seconds / stepping_seconds(wanted, machine))
    budget = Budget(tokens=max(tokens, wanted.config.model.context))
    return plan_run(facts.with_settings(budget=budget), machine)


def stepping_seconds(plan: RunPlan, machine: Machine) -> float:
    batch = plan.config.training.batch_tokens
    steps = (plan.tokens + constants.COST_OF_SCORING * plan.reference_tokens) / batch
    return steps * machine.step_seconds(plan.workload, batch) / constants.SHARE_OF_TIME_IN_STEPS
