"""What a run would come to before anything is prepared: its choices, time, downloads, disk and memory."""

import dataclasses
from dataclasses import dataclass

from overnight.config import Settings
from overnight.data.cache import SHARD_TOKENS
from overnight.data.layout import capacity_for
from overnight.data.sources.corpus import Corpus
from overnight.errors import OvernightError
from overnight.planning.choices import SHARE_OF_TIME_IN_STEPS, Choice, choose
from overnight.planning.continuing import method_of
from overnight.planning.memory import Footprint, ModelSize, lay_out
from overnight.planning.shapes import LARGEST_VOCABULARY, Text
from overnight.planning.speed import Machine
from overnight.setup.dataset import Dataset, tokens_needed

# Cautious guesses at a rented machine.
BOOT_SECONDS = 600
SET_UP_SECONDS = 900
LAPTOP_BYTES_A_SECOND = 3e6
_DOWNLOAD_BYTES_A_SECOND = 60e6


@dataclass(frozen=True)
class Work:
    """The settings and the text, which are the same on every machine. Without a corpus, nothing is prepared."""

    settings: Settings
    text: Text
    corpus: Corpus | None = None

    @classmethod
    def of(cls, settings: Settings, dataset: Dataset) -> "Work":
        if dataset.prepared:
            return cls(settings, dataset.text())
        if dataset.corpus.tokenizer and not settings.data.tokenizer:
            # The catalogue's tokenizer is on the Hub, and its exact size is not worth a download.
            return cls(settings, Text(dataset.corpus.text_bytes, LARGEST_VOCABULARY), dataset.corpus)
        return cls(settings, dataset.text(), dataset.corpus)


@dataclass(frozen=True)
class Forecast:
    choice: Choice
    seconds: float
    """Of the whole command, as a time budget counts them."""
    download_files: int
    download_bytes: int
    cache_bytes: int

    @property
    def model_bytes(self) -> int:
        """Of the weights that train, which are all that a run saves."""
        shape, rank = self.choice.shape, self.choice.settings.training.lora
        return 4 * (ModelSize.of(shape).adapter_parameters(rank) if rank else shape.parameters)

    @property
    def base_bytes(self) -> int:
        return 4 * self.choice.shape.parameters if self.choice.settings.base else 0

    @property
    def run_bytes(self) -> int:
        """The model, and two checkpoints of weights with two moments."""
        return 7 * self.model_bytes

    @property
    def disk_bytes(self) -> int:
        # Tokens are on disk twice while a cache is built, and so is a checkpoint while it is replaced.
        return self.download_bytes + 2 * self.cache_bytes + round(1.5 * self.run_bytes)

    @property
    def copying_seconds(self) -> float:
        """To bring the model home from a rented machine."""
        return 300 + self.model_bytes / LAPTOP_BYTES_A_SECOND

    def memory_bytes(self, kind: str, memory: float, count: int) -> int | None:
        """The peak on each of `count` devices of `memory` bytes, or None if the run does not fit them."""
        settings, context = self.choice.settings, self.choice.shape.context
        precision = settings.training.precision or "bf16"
        footprint = Footprint.of(self.choice.shape, precision)
        if settings.base:
            footprint = Footprint.continuing(ModelSize.of(self.choice.shape), method_of(settings), precision)
        try:
            layout = lay_out(footprint, settings, kind, int(memory), count)
        except OvernightError:
            return None
        per_token = footprint.per_recomputed_token if layout.recompute else footprint.per_token
        peak = footprint.state // (count if layout.sharded else 1) + layout.micro_batch * context * per_token
        return peak if peak <= memory else None


def forecast(work: Work, machine: Machine, prepares: bool = True) -> Forecast:
    """Choose twice, as `train` does: to know what to prepare, and again with the time that preparing leaves."""
    allowed = work.settings.budget.time or 0
    loading = machine.starting_seconds() if prepares else 0
    choice = choose(work.settings, work.text, machine, max(allowed - loading, allowed / 2))
    vocab_size = choice.shape.vocab_size
    needed = work.settings.data.train_tokens or tokens_needed(choice.settings, choice.tokens)
    held = max(1, work.text.tokens(vocab_size))
    cached = min(needed or held, held)
    if work.corpus and not any(source.streamed for source in work.corpus.sources):
        # Only streamed text has small trial caches. Other text fills whole groups of shards.
        cached = min(held, capacity_for(cached, 0, work.settings.data.shard_tokens or SHARD_TOKENS))
    files, size = work.corpus.download_bytes(needed) if work.corpus else (0, 0)
    preparing = 0.0
    if prepares:
        encoded = work.text.bytes * cached / held if work.corpus else 0
        learned = 0 if work.text.vocab_size else vocab_size
        preparing = size / _DOWNLOAD_BYTES_A_SECOND + machine.starting_seconds(encoded, learned)
    if allowed:
        text = dataclasses.replace(work.text, vocab_size=vocab_size)
        choice = choose(work.settings, text, machine, max(allowed - preparing, allowed / 2))
    seconds = allowed or preparing + training_seconds(choice, choice.tokens, machine)
    return Forecast(choice, seconds, files, size, cached * (4 if vocab_size > 2**16 else 2))


def training_seconds(choice: Choice, tokens: int, machine: Machine) -> float:
    training = choice.settings.training
    assert training.batch_tokens is not None
    stepping = tokens / training.batch_tokens * machine.step_seconds(choice.shape, training.batch_tokens)
    return stepping / SHARE_OF_TIME_IN_STEPS + bool(training.compile) * machine.compile_seconds
