"""What a request would come to before anything is prepared: its stages, time, downloads, disk and memory."""

import dataclasses
from dataclasses import dataclass

from overnight.config import Budget
from overnight.data.layout import SHARD_TOKENS, capacity_for
from overnight.planning import constants
from overnight.planning.budgets import enough_epochs, tokens_needed
from overnight.planning.choices import RunPlan
from overnight.planning.facts import Facts
from overnight.planning.hardware import Hardware
from overnight.planning.layout import peak_memory
from overnight.planning.memory import Method, ModelSize
from overnight.planning.speed import Machine
from overnight.planning.stages import Stage, plan_stages, stepping_seconds

_USUAL_CORES = {"cpu": 2, "mps": 8, "cuda": 8}


@dataclass(frozen=True)
class Forecast:
    facts: Facts
    stages: list[Stage]
    stage_seconds: list[float]
    """The time of each stage, as a time budget counts it. The first includes preparing."""
    download_files: int
    download_bytes: int
    cache_bytes: int

    @property
    def plan(self) -> RunPlan:
        """The first stage's plan, which decides the model."""
        return self.stages[0].plan

    @property
    def tokens(self) -> int:
        return self.facts.exact_tokens or self.plan.tokens

    @property
    def epochs(self) -> float:
        return self.tokens / max(1, self.facts.text.tokens(self.plan.config.model.vocab_size))

    @property
    def seconds(self) -> float:
        return sum(self.stage_seconds)

    @property
    def size(self) -> ModelSize:
        return ModelSize.of(self.plan.config.model, self.facts.base)

    @property
    def model_bytes(self) -> int:
        """Count the weights that train, which are all that each stage saves."""
        return len(self.stages) * 4 * self.size.trained_parameters(Method.of(self.plan.config.training))

    @property
    def base_bytes(self) -> int:
        return 4 * self.size.parameters if self.plan.config.base else 0

    @property
    def run_bytes(self) -> int:
        """Count the model, and two checkpoints of weights with two moments."""
        return 7 * self.model_bytes

    @property
    def disk_bytes(self) -> int:
        # Tokens are on disk twice while a cache is built, and so is a checkpoint while it is replaced.
        return self.download_bytes + 2 * self.cache_bytes + round(1.5 * self.run_bytes)

    @property
    def copying_seconds(self) -> float:
        """Return the time to bring the model home from a rented machine."""
        return constants.COPYING_SECONDS + self.model_bytes / constants.LAPTOP_BYTES_PER_SECOND

    def memory_bytes(self, hardware: Hardware) -> int | None:
        """Return the highest peak of any stage, or None if one does not fit."""
        peaks = [peak_memory(stage.plan.config, self.facts.base, hardware) for stage in self.stages]
        return None if None in peaks else max(filter(None, peaks))

    def cut_to_text(self) -> Facts | None:
        """Return the request that is enough for the text, if time or dollars would buy more than it can use."""
        settings = self.facts.settings
        vocab_size = self.plan.config.model.vocab_size
        training = (self.stages[0].settings if self.facts.documents else settings).training
        enough = training.max_epochs or enough_epochs(settings, self.facts.text, vocab_size)
        if not (settings.budget.time or settings.budget.cost) or self.epochs <= enough:
            return None
        return self.facts.with_settings(
            budget=Budget(epochs=enough), training=settings.training.replace(max_epochs=None)
        )


def forecast(facts: Facts, machine: Machine, prepares: bool = True) -> Forecast:
    """Plan twice, as `train` does: to know what to prepare, and again with the time that preparing leaves."""
    allowed = facts.settings.budget.time or 0
    loading = machine.starting_seconds() if prepares else 0
    stages = plan_stages(facts, machine, max(allowed - loading, allowed / 2))
    files = size = cache_bytes = 0
    preparing = 0.0
    for stage in stages:
        text, vocab_size = stage.facts.text, stage.plan.config.model.vocab_size
        needed = stage.settings.data.train_tokens or tokens_needed(
            stage.plan.config.budget, stage.plan.tokens
        )
        held = max(1, text.tokens(vocab_size))
        cached = min(needed or held, held)
        if downloads := stage.facts.downloads:
            if not stage.facts.streamed:
                # Only streamed text has small trial caches. Other text fills whole groups of shards.
                cached = min(held, capacity_for(cached, 0, stage.settings.data.shard_tokens or SHARD_TOKENS))
            more_files, more_bytes = downloads(needed)
            files, size = files + more_files, size + more_bytes
        cache_bytes += cached * (4 if vocab_size > 2**16 or text.packed else 2)
        encoded = text.bytes * cached / held if downloads else 0
        if stage is stages[0]:
            preparing += machine.starting_seconds(encoded, 0 if text.vocab_size else vocab_size)
        else:
            preparing += encoded / constants.CONVERSATION_BYTES_PER_SECOND / _USUAL_CORES[machine.kind]
    preparing = preparing + size / constants.DOWNLOAD_BYTES_PER_SECOND if prepares else 0
    if allowed:
        text = dataclasses.replace(facts.text, vocab_size=stages[0].plan.config.model.vocab_size)
        left = max(allowed - preparing, allowed / 2)
        stages = plan_stages(dataclasses.replace(facts, text=text), machine, left)
        seconds = [allowed * stage.share for stage in stages]
    else:
        seconds = [training_seconds(stage.plan, machine, stage.facts.exact_tokens) for stage in stages]
        seconds[0] += preparing
    if writing := stages[0].writing:
        facts = dataclasses.replace(facts, text=stages[0].facts.text)
        seconds[0] += 0 if allowed else writing.seconds
    return Forecast(facts, stages, seconds, files, size, cache_bytes)


def training_seconds(plan: RunPlan, machine: Machine, tokens: int | None = None) -> float:
    stepping = stepping_seconds(dataclasses.replace(plan, tokens=tokens or plan.tokens), machine)
    return stepping + (machine.compile_seconds if plan.config.training.compile else 0)
