"""What a run would come to before anything is prepared: its choices, time, downloads, disk and memory."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

from overnight.config import Budget, Settings
from overnight.data.layout import SHARD_TOKENS, capacity_for
from overnight.planning import constants
from overnight.planning.budgets import tokens_needed
from overnight.planning.choices import Choice, resolve
from overnight.planning.corpus import CorpusStats
from overnight.planning.hardware import Hardware
from overnight.planning.layout import peak_memory
from overnight.planning.memory import BaseModel, ModelSize
from overnight.planning.speed import Machine


@dataclass(frozen=True)
class Work:
    """The settings, the text and the base model, which are the same on every machine."""

    settings: Settings
    text: CorpusStats
    downloads: Callable[[int | None], tuple[int, int]] | None = None
    """It gives the files and bytes to download for so many tokens. None means that nothing is prepared."""
    streamed: bool = False
    base: BaseModel | None = None
    chat_downloads: Callable[[int], tuple[int, int]] | None = None
    """The same as `downloads`, for the conversations of `--chat`."""

    def epochs(self, choice: Choice) -> float:
        return choice.tokens / max(1, self.text.tokens(choice.config.model.vocab_size))

    def cut_to_text(self, choice: Choice) -> "Work | None":
        """Return the work that is enough for the text, if time or dollars would buy more than it can use."""
        settings = self.settings
        enough = constants.EPOCHS_AS_GOOD_AS_FRESH if settings.base else constants.ENOUGH_EPOCHS
        if not (settings.budget.time or settings.budget.cost) or self.epochs(choice) <= enough:
            return None
        return dataclasses.replace(self, settings=settings.replace(budget=Budget(epochs=enough)))


@dataclass(frozen=True)
class Forecast:
    choice: Choice
    base: BaseModel | None
    seconds: float
    """The time of the whole command, as a time budget counts it."""
    download_files: int
    download_bytes: int
    cache_bytes: int

    @property
    def size(self) -> ModelSize:
        return ModelSize.of(self.choice.config.model, self.base)

    @property
    def model_bytes(self) -> int:
        """Count the weights that train, which are all that a run saves. With `--chat` it keeps two models."""
        models = 2 if self.choice.config.chat.sources else 1
        return models * 4 * self.size.trained_parameters(self.choice.config.training.lora)

    @property
    def base_bytes(self) -> int:
        return 4 * self.size.parameters if self.choice.config.base else 0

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
        return peak_memory(self.choice.config, self.base, hardware)


def forecast(work: Work, machine: Machine, prepares: bool = True) -> Forecast:
    """Choose twice, as `train` does: to know what to prepare, and again with the time that preparing leaves."""
    allowed = work.settings.budget.time or 0
    loading = machine.starting_seconds() if prepares else 0
    choice = resolve(work.settings, work.text, machine, max(allowed - loading, allowed / 2), work.base)
    vocab_size = choice.config.model.vocab_size
    needed = work.settings.data.train_tokens or tokens_needed(choice.config.budget, choice.tokens)
    held = max(1, work.text.tokens(vocab_size))
    cached = min(needed or held, held)
    if work.downloads and not work.streamed:
        # Only streamed text has small trial caches. Other text fills whole groups of shards.
        cached = min(held, capacity_for(cached, 0, work.settings.data.shard_tokens or SHARD_TOKENS))
    files, size = work.downloads(needed) if work.downloads else (0, 0)
    if work.chat_downloads:
        share = work.settings.chat.share or constants.MOST_CHAT_SHARE
        chat_files, chat_size = work.chat_downloads(max(1, round(share * choice.tokens)))
        files, size = files + chat_files, size + chat_size
    preparing = 0.0
    if prepares:
        encoded = work.text.bytes * cached / held if work.downloads else 0
        learned = 0 if work.text.vocab_size else vocab_size
        preparing = size / constants.DOWNLOAD_BYTES_PER_SECOND + machine.starting_seconds(encoded, learned)
    if allowed:
        text = dataclasses.replace(work.text, vocab_size=vocab_size)
        choice = resolve(work.settings, text, machine, max(allowed - preparing, allowed / 2), work.base)
    seconds = allowed or preparing + training_seconds(choice, choice.tokens, machine)
    return Forecast(choice, work.base, seconds, files, size, cached * (4 if vocab_size > 2**16 else 2))


def training_seconds(choice: Choice, tokens: int, machine: Machine) -> float:
    training = choice.config.training
    stepping = tokens / training.batch_tokens * machine.step_seconds(choice.workload, training.batch_tokens)
    return stepping / constants.SHARE_OF_TIME_IN_STEPS + (machine.compile_seconds if training.compile else 0)
