"""The automatic choices: the model that suits a budget, and the config that follows from it.

docs/training.md describes the rules, and `constants.py` says where their numbers come from.
"""

import dataclasses
import math
from dataclasses import dataclass

from overnight.config import Budget, ModelConfig, RunConfig, Settings
from overnight.config.resolved import GPU_VALID_BYTES, VALID_BYTES
from overnight.errors import OvernightError
from overnight.planning import budgets, constants, cpu_techniques, ensembles
from overnight.planning.facts import CorpusStats
from overnight.planning.layout import Fit, refuse_unshardable
from overnight.planning.memory import BaseModel, Method, ModelSize
from overnight.planning.rates import choose_rates, fine_tuning_rates
from overnight.planning.sizes import (
    as_settings,
    may_choose_vocabulary,
    models_to_try,
    vocabulary_for_repeats,
    vocabulary_for_text,
)
from overnight.planning.speed import Machine, Workload


@dataclass(frozen=True)
class RunPlan:
    config: RunConfig
    tokens: int
    """The tokens that the budget buys: exact, except under a time budget, which may also end at `max_epochs`."""
    workload: Workload
    limited_by_memory: bool
    """Whether the budget suits a larger model than the devices hold."""
    reference_tokens: int = 0
    """The tokens that DPO's reference scores before the first step."""


@dataclass(frozen=True)
class _Candidate:
    workload: Workload
    batch: int
    tokens: int
    bigram_tokens: int
    fits: bool
    limited_by_memory: bool = False


def resolve(
    request: Settings,
    text: CorpusStats,
    machine: Machine,
    seconds: float = 0.0,
    base: BaseModel | None = None,
    must_start: bool = False,
) -> RunPlan:
    """Make every choice that the request leaves open, but those that depend on the device.

    The `seconds` that are left and the machine's speed count only under a time budget.
    A later stage `must_start` however few are left, or the work of the earlier ones would be lost.
    """
    budgets.require_budget(request)
    refuse_unshardable(request)
    training, timed = request.training, request.budget.time is not None
    if (
        training.tokens_per_parameter
        and request.budget.given
        and request.model.layers
        and request.model.width
    ):
        raise OvernightError(
            "With the model's size fixed, training.tokens_per_parameter is a second budget.", "Give only one."
        )
    if training.max_epochs and not timed:
        raise OvernightError(
            "training.max_epochs is for a budget of time or dollars.", "Give --epochs alone."
        )
    if text.packed and (training.bpe_dropout or (training.ensemble or 1) > 1):
        name = "bpe_dropout" if training.bpe_dropout else "ensemble"
        raise OvernightError(f"training.{name} is for plain text, not conversations.", "Leave it out.")
    compiled = training.compile
    if timed:
        compiled = machine.repays_compiling(seconds) if compiled is None else compiled
        if compiled:
            seconds = max(seconds - machine.compile_seconds, seconds / 2)
    else:
        machine = Machine(machine.kind, hardware=machine.hardware)

    best = _Search(request, text, machine, seconds, base).best()
    workload, model, batch, tokens = best.workload, best.workload.model, best.batch, best.tokens
    if training.valid_bytes is None:
        # A base's size was not chosen for this budget, and it is scored before as well as after.
        least = 2000 if request.base and timed else VALID_BYTES
        most = GPU_VALID_BYTES if machine.kind == "cuda" else VALID_BYTES
        training = training.replace(valid_bytes=min(most, max(least, tokens // 3)))
    allowed = math.inf if must_start else seconds
    budgets.refuse_too_little(
        request.replace(training=training), workload, batch, tokens, text, machine, allowed
    )
    trained, members = budgets.tokens_of_one(request, text, model.vocab_size, tokens)
    if members > 1:  # Each member would compile again.
        compiled = bool(training.compile)
    elif compiled is None:
        compiled = machine.repays_compiling(tokens / batch * machine.step_seconds(workload, batch))
    text_tokens, unseen = max(1, text.tokens(model.vocab_size)), request.analysis.tokens
    max_epochs = training.max_epochs or _max_epochs(request, text, best, members)
    settings = request.replace(
        budget=request.budget if request.budget.given else Budget(tokens=tokens),
        model=as_settings(model),
        training=training.replace(
            batch_tokens=batch,
            compile=compiled,
            max_epochs=max_epochs,
            ensemble=members,
            tokens_per_parameter=None,
            bigram_tokens=best.bigram_tokens,
            softmax_samples=workload.softmax_samples,
        ),
        analysis=request.analysis.replace(tokens=model.parameters // 2 if unseen is None else unseen),
    )
    if request.base:
        training = fine_tuning_rates(settings, model, base, text, trained, batch)
    else:
        has_merges = request.data.tokenizer != "char" and not text.packed
        training = choose_rates(settings, model.width, batch, trained, text_tokens, has_merges)
    config = RunConfig.of(settings.replace(training=training), model.vocab_size)
    tokens = max(tokens // batch, must_start) * batch
    scored = min(tokens, text_tokens) if request.data.has_preferences else 0
    return RunPlan(config, tokens, workload, best.limited_by_memory, scored)


def _max_epochs(request: Settings, text: CorpusStats, best: _Candidate, members: int) -> float | None:
    """End a time budget that may outlast its text: the machine may prove quicker than expected."""
    request = request.replace(training=request.training.replace(ensemble=members))
    vocab_size = best.workload.model.vocab_size
    if 2 * best.tokens <= budgets.most_tokens(request, text, vocab_size):
        return None
    return float(budgets.enough_epochs(request, text, vocab_size))


def workload_of(config: RunConfig, activation_checkpointing: bool = False) -> Workload:
    uses_muon = config.resolve_recipe().uses_muon
    return Workload(
        config.model,
        uses_muon,
        config.training.softmax_samples,
        activation_checkpointing,
        trained_layers=config.training.trained_layers,
    )


def best_tokens(workload: Workload, counted_per_trained_token: float) -> float:
    """Return nanochat's or Chinchilla's optimum for a large model. The smallest want a third of it per weight.

    Bigram initialisation asks for smaller blocks, the more so the more text it counts that training will not read.
    """
    size = workload.matrix_parameters
    per_weight = constants.MUON_TOKENS_PER_WEIGHT if workload.uses_muon else constants.CHINCHILLA
    per_weight *= (size / (size + constants.SMALL_MODEL_WEIGHTS)) ** constants.SMALL_MODEL_EXPONENT
    if counted_per_trained_token:
        low, high = constants.BIGRAM_TOKENS_FACTOR_RANGE
        per_weight *= min(max(low, constants.BIGRAM_TOKENS_FACTOR(counted_per_trained_token)), high)
    return size * per_weight


def worth_in_fresh_tokens(tokens: int, text_tokens: int) -> float:
    """Discount repeated text, as Muennighoff et al. 2023 do."""
    repeats, most = max(0.0, tokens / text_tokens - 1), constants.WORTH_OF_REPEATS
    return min(tokens, text_tokens) * (1 + most * (1 - math.exp(-repeats / most)))


class _Search:
    """Tries each size for one request, text and machine."""

    def __init__(
        self, request: Settings, text: CorpusStats, machine: Machine, seconds: float, base: BaseModel | None
    ) -> None:
        self._request, self._text, self._base = request, text, base
        self._machine, self._seconds = machine, seconds
        self._uses_muon = request.resolve_recipe().uses_muon
        self._techniques_are_automatic = cpu_techniques.are_automatic(request, machine)

    def best(self) -> _Candidate:
        asked = self._request.training.bigram_tokens
        if asked or (asked is None and self._techniques_are_automatic):
            best = self._best_size(bigram_init=True)
            if asked or best.tokens <= constants.MAX_TRAINED_PER_COUNTED_TOKEN * best.bigram_tokens:
                return best
        return self._best_size(bigram_init=False)

    def _best_size(self, bigram_init: bool) -> _Candidate:
        """Choose among the sizes that fit. If none does, the layout refuses the run later, with a remedy."""
        models = models_to_try(self._request, self._text, bigram_init, self._machine.kind == "cuda")
        candidates = [self._candidate(model, bigram_init) for model in models]
        ideal, fitting = min(candidates, key=self._misfit), [each for each in candidates if each.fits]
        # Tokens per parameter ask for one size, whether or not it fits.
        if not fitting or self._request.training.tokens_per_parameter:
            return ideal
        return dataclasses.replace(min(fitting, key=self._wasted_compute), limited_by_memory=not ideal.fits)

    def _wasted_compute(self, candidate: _Candidate) -> float:
        """Return the log of the compute that this size needs, against an ideal one that reaches the same loss."""
        recomputation = 1 if self._request.budget.time is None else candidate.workload.block_passes
        return constants.COST_OF_MISFIT * self._misfit(candidate) ** 2 + math.log(recomputation)

    def _misfit(self, candidate: _Candidate) -> float:
        """Return how far the tokens are from those that suit this size, on a log scale."""
        request, workload, tokens = self._request, candidate.workload, candidate.tokens
        fresh = max(1, self._text.tokens(workload.model.vocab_size))
        if not request.budget.given:
            return abs(math.log(tokens / fresh))
        if ratio := request.training.tokens_per_parameter:
            return abs(math.log(tokens / workload.model.parameters / ratio))
        # An ensemble's members keep the size of the longest single run.
        most = budgets.most_tokens(request, self._text, workload.model.vocab_size)
        tokens = int(min(tokens, most, ensembles.epochs_for_one(self._text) * fresh))
        worth = worth_in_fresh_tokens(tokens, fresh)
        return abs(math.log(worth / best_tokens(workload, candidate.bigram_tokens / tokens)))

    def _candidate(self, model: ModelConfig, bigram_init: bool) -> _Candidate:
        request, text, machine, training = self._request, self._text, self._machine, self._request.training
        if bigram_init and self._techniques_are_automatic and may_choose_vocabulary(request, text):
            model = self._with_affordable_vocabulary(model)
        countable, counted = text.countable(model.vocab_size), training.bigram_tokens or 0
        if bigram_init and not counted:
            counted = cpu_techniques.bigram_tokens(model, countable, machine, self._seconds)
        samples = training.softmax_samples
        if samples is None:
            samples = (
                cpu_techniques.softmax_samples(model, counted > 0) if self._techniques_are_automatic else 0
            )
        workload, fits = (
            Workload(
                model,
                self._uses_muon,
                samples,
                bool(training.activation_checkpointing),
                trained_layers=training.trained_layers,
                shares_prompts=text.shares_prompts,
            ),
            True,
        )
        if machine.hardware:
            size = ModelSize.of(model, self._base)
            fit = Fit.of(size, request, machine.hardware)
            workload = dataclasses.replace(
                workload,
                activation_checkpointing=fit.activation_checkpointing,
                trained_parameters=size.trained_parameters(Method.of(training)),
            )
            fits = fit.fits
        seconds = self._seconds - machine.bigram_seconds(model, min(counted, countable))
        batch, tokens = budgets.batch_and_tokens(request, workload, text, machine, seconds)
        repeats = tokens > constants.EPOCHS_FOR_FEWER_TOKENS * text.tokens(model.vocab_size)
        fewer = vocabulary_for_repeats(text)
        if repeats and fewer < model.vocab_size and not bigram_init and may_choose_vocabulary(request, text):
            return self._candidate(model.replace(vocab_size=fewer), bigram_init)
        return _Candidate(workload, batch, tokens, counted, fits)

    def _with_affordable_vocabulary(self, model: ModelConfig) -> ModelConfig:
        """With both techniques a step's cost hardly depends on it, and a pair of longer tokens knows more."""
        request, text, machine = self._request, self._text, self._machine
        size = vocabulary_for_text(request, text)
        while size > model.vocab_size:
            larger = model.replace(vocab_size=size)
            counted = cpu_techniques.bigram_tokens(larger, text.countable(size), machine, math.inf)
            cost = machine.bigram_seconds(larger, counted) + budgets.scoring_seconds(
                request, larger, text, machine
            )
            if cost <= constants.BIGRAM_SHARE_OF_TIME * self._seconds:
                return larger
            size //= 2
        return model
