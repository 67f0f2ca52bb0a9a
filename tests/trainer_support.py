"""A trainer and batches without a run folder, for tests of the step itself."""

import torch
from support import Recorder

from overnight.config import RunConfig, validate_settings
from overnight.models.device import Device
from overnight.models.gpt import GPT
from overnight.planning.layout import Layout
from overnight.training.dataloader import IGNORE_INDEX, Batch
from overnight.training.losses import CrossEntropy
from overnight.training.ranks import Ranks
from overnight.training.trainer import Trainer

VOCAB_SIZE, ROWS, CONTEXT = 97, 8, 24
_SETTINGS = {
    "model": {"layers": 2, "width": 64, "heads": 4, "kv_heads": 2, "ffn_width": 96, "context": CONTEXT},
    "training": {"batch_tokens": ROWS * CONTEXT, "learning_rate": 0.01, "weight_decay": 0.1},
}


def tiny_config(**changes):
    """`a__b=1` sets `a.b`."""
    given = {key.replace("__", "."): value for key, value in changes.items()}
    return RunConfig.of(validate_settings(_SETTINGS | given), VOCAB_SIZE)


def random_gpt(**changes):
    """No weight is zero or one, so a mistake anywhere shows in the logits."""
    torch.manual_seed(0)
    config = tiny_config(**changes)
    model = GPT(config.model, config.training.dropout, config.training.soft_tying)
    for weight in model.parameters():
        weight.data.normal_(1.0 if weight.dim() == 1 else 0.0, 0.15)
    return model


def tiny_trainer(precision="fp32", layout=None, ranks=None, **changes):
    device, layout = Device(torch.device("cpu"), precision), layout or Layout(ROWS, False, False)
    model, config = random_gpt(**changes), tiny_config(**changes)
    return Trainer(
        model, CrossEntropy(config.training.z_loss), config, layout, device, ranks or Ranks(), Recorder()
    )


def random_batch(seed=0, masked=False):
    """A masked batch counts more of each row than of the last, and none of the first."""
    ids = torch.randint(VOCAB_SIZE, (ROWS, CONTEXT + 1), generator=torch.Generator().manual_seed(seed))
    targets = ids[:, 1:].clone()
    if masked:
        targets[torch.arange(CONTEXT) >= 3 * torch.arange(ROWS)[:, None]] = IGNORE_INDEX
    return Batch(ids[:, :-1].contiguous(), targets)


def plain_loss_and_gradients(model, batch):
    """By torch's own mean cross-entropy, and none of the training kernels."""
    logits = model.eval().logits(model.hidden(batch.inputs))
    loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch.targets.flatten())
    return loss.detach(), torch.autograd.grad(loss, list(model.parameters()))
