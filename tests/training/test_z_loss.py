import numpy as np
import pytest
import torch
import torch.nn.functional as F
from trainer_support import VOCAB_SIZE, random_batch, random_gpt

from overnight.training.losses import CrossEntropy
from overnight.training.sampled_softmax import SampledSoftmax

Z_LOSS = 0.03


@pytest.mark.parametrize("route", ["chunked", "whole logits", "sampled"])
def test_the_z_loss_is_in_the_gradients_and_not_in_the_logged_loss(route):
    model, batch = random_gpt(), random_batch(masked=True)
    hidden = torch.randn(*batch.inputs.shape, 64, requires_grad=True)
    logits, leaves = model.logits(hidden)[batch.mask], [hidden, model.head_weight]
    plain = F.cross_entropy(logits, batch.targets[batch.mask], reduction="sum")
    expected = torch.autograd.grad(plain + Z_LOSS * logits.logsumexp(1).square().sum(), leaves)
    loss, model.linear_head = CrossEntropy(Z_LOSS), route != "whole logits"
    if route == "sampled":
        loss = SampledSoftmax(np.arange(VOCAB_SIZE), VOCAB_SIZE, VOCAB_SIZE, 0, hidden.device, Z_LOSS)
    found = loss(model, hidden, batch)
    torch.testing.assert_close(found, plain)
    torch.testing.assert_close(torch.autograd.grad(found, leaves), expected, atol=1e-4, rtol=1e-4)
