"""Build the real trainer for a run that has no text, and random batches for it."""

from typing import Any

import torch

from overnight.config import RunConfig, load_settings
from overnight.models.device import Device
from overnight.models.gpt import GPT
from overnight.planning.facts import CorpusStats, Facts
from overnight.planning.layout import Layout
from overnight.planning.speed import Machine
from overnight.planning.stages import plan_run
from overnight.reporter import Reporter
from overnight.training.dataloader import Batch
from overnight.training.losses import CrossEntropy
from overnight.training.ranks import Ranks
from overnight.training.trainer import Trainer


class _Silent(Reporter):
    """The checks report what the trainer would warn of."""

    def warn(self, message: str) -> None:
        pass


def plan_config(settings: dict[str, Any], vocab_size: int, compiled: bool) -> RunConfig:
    """Let the planner fill in the rest, as for a long run on ample text."""
    request = load_settings(None, settings | {"budget.tokens": "2B", "training.compile": compiled})
    return plan_run(Facts(request, CorpusStats(1e11, vocab_size)), Machine()).config


def seeded_model(config: RunConfig) -> GPT:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return GPT(config.model, soft_tying=config.training.soft_tying)


def build_trainer(config: RunConfig, layout: Layout, device: Device, ranks: Ranks | None = None) -> Trainer:
    return Trainer(
        seeded_model(config),
        CrossEntropy(config.training.z_loss),
        config,
        layout,
        device,
        ranks or Ranks(),
        _Silent(),
    )


def random_batch(config: RunConfig, where: torch.device) -> Batch:
    size = 2, config.batch_rows, config.model.context
    inputs, targets = torch.randint(config.model.vocab_size, size, generator=torch.Generator().manual_seed(0))
    return Batch(inputs.to(where), targets.to(where))
