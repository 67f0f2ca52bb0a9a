"""DPO as a training loss. `reference.py` fills in its reference before the first step."""

from torch import Tensor

from overnight.evaluation.preferences import Pairs, Reference, dpo_loss
from overnight.models.interface import LanguageModel
from overnight.training.dataloader import Batch
from overnight.training.losses import CrossEntropy


class DpoLoss(CrossEntropy):
    def __init__(self, beta: float) -> None:
        super().__init__()
        self.reference = Reference(beta)

    def __call__(self, model: LanguageModel, hidden: Tensor, batch: Batch) -> Tensor:
        if not batch.paired:  # FSDP is started with two plain tokens.
            return super().__call__(model, hidden, batch)
        pairs = pairs_of(batch)
        return dpo_loss(self.reference.rewards(pairs, pairs.log_probs(model, hidden)))


def pairs_of(batch: Batch) -> Pairs:
    assert batch.starts is not None
    return Pairs(batch.inputs, batch.targets, batch.starts)
