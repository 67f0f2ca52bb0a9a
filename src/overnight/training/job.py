"""Everything that one process needs to train a run, and how it is taken up from a checkpoint."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch

from overnight.config import ModelConfig, RunConfig
from overnight.data.cache import TokenCache
from overnight.models.base import read_base
from overnight.models.device import Device
from overnight.models.gpt import GPT
from overnight.models.interface import LanguageModel
from overnight.models.lora import add_adapters, shrink_base
from overnight.planning.layout import Layout
from overnight.reporter import Reporter
from overnight.run import Run
from overnight.training.bigrams import fit_bigrams
from overnight.training.budget import Stopwatch
from overnight.training.checkpoints import load_into
from overnight.training.learner import Learner
from overnight.training.ranks import Ranks


@dataclass(frozen=True)
class Job:
    run: Run
    settings: RunConfig
    cache: TokenCache
    layout: Layout
    total_steps: int | None
    """None for a time budget."""
    expected_tokens: int
    peak_flops: float
    """Of all the ranks together: what MFU is a share of."""
    device: Device
    ranks: Ranks
    stopwatch: Stopwatch
    reporter: Reporter
    replay: TokenCache | None = None

    def learner(self, checkpoint: Path | None) -> Learner:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.settings.training.seed)
            network = self._first_network()
        learner = Learner(network, self.settings, self.layout, self.device, self.ranks, self.reporter)
        if checkpoint is not None:
            load_into(learner.weights(), checkpoint / "model.safetensors", self.ranks)
            load_into(learner.optimizer_state(), checkpoint / "optimizer.safetensors", self.ranks)
        return learner

    @cached_property
    def bigram_tables(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Kept, since a run that diverges before its first checkpoint has no time to fit them again."""
        training, shape = self.settings.training, ModelConfig.of(self.settings, self.cache.vocab_size)

        def fit() -> tuple[torch.Tensor, torch.Tensor]:
            tokens = self.cache.first_tokens(training.bigram_tokens or 0)
            return fit_bigrams(tokens, shape.vocab_size, shape.width, training.seed)

        with self.reporter.task("Fitting bigrams"):
            return self.ranks.broadcast_from_main(fit)

    def _first_network(self) -> LanguageModel:
        training = self.settings.training
        if self.settings.base is None:
            return GPT(ModelConfig.of(self.settings, self.cache.vocab_size), training.dropout or 0.0)
        network = read_base(self.run, context=self.settings.model.context)
        if training.lora:
            add_adapters(network, training.lora)
        if training.base_bits == 8:
            shrink_base(network)
        return network
