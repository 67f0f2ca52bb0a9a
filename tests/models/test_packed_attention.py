"""The GPU's route, on a CPU: torch's `varlen_attn` is real, and a plain loop stands in for its CUDA kernel."""

from itertools import pairwise
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from pretrained_support import tiny_model
from support import Recorder
from torch._dynamo.utils import counters
from torch.nn.attention import varlen
from trainer_support import ROWS, random_batch, random_gpt, tiny_config

from overnight.models import packed_attention
from overnight.models.device import Device
from overnight.models.pretrained import Pretrained
from overnight.planning.layout import Layout
from overnight.training import trainer as training
from overnight.training.dataloader import IGNORE_INDEX, Batch
from overnight.training.losses import CrossEntropy
from overnight.training.ranks import Ranks

CPU = torch.device("cpu")


def plain(q, k, v, borders, causal, scale):
    outputs = []
    for start, end in pairwise(borders.tolist()):
        text = (t[start:end].transpose(0, 1) for t in (q, k, v))
        outputs.append(F.scaled_dot_product_attention(*text, is_causal=causal, scale=scale).transpose(0, 1))
    return torch.cat(outputs)


@pytest.fixture
def flash_calls(monkeypatch):
    calls = []

    def forward(q, k, v, borders, _, longest, __, dropout, causal, *rest, scale=None, **options):
        assert borders.dtype == torch.int32 and borders[-1] == len(q) and borders.diff().max() <= longest
        calls.append(len(borders))
        return plain(q, k, v, borders, causal, scale), *(q.new_zeros(q.size(1), len(q)) for _ in range(4))

    def backward(
        gradient, q, k, v, out, lse, borders, _, __, ___, dropout, causal, *rest, scale=None, **options
    ):
        gradients = [torch.zeros_like(t) for t in (q, k, v)]
        for start, end in pairwise(borders.tolist()):  # Autograd is off inside an operator.
            dout, *text = (t[start:end].transpose(0, 1) for t in (gradient, q, k, v))
            factor = scale or q.size(-1) ** -0.5
            hidden = torch.ones(end - start, end - start, dtype=torch.bool).triu(1) & causal
            weights = (factor * text[0] @ text[1].mT).masked_fill(hidden, -torch.inf).softmax(-1)
            dweights = dout @ text[2].mT
            dlogits = factor * weights * (dweights - (dweights * weights).sum(-1, keepdim=True))
            found = dlogits @ text[1], dlogits.mT @ text[0], weights.mT @ dout
            for whole, part in zip(gradients, found, strict=True):
                whole[start:end] = part.transpose(0, 1)
        return tuple(gradients)

    monkeypatch.setattr(packed_attention, "_takes_texts_one_by_one", lambda _: False)
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_flash_attention_forward", forward, "CPU")
        library.impl("_flash_attention_backward", backward, "CPU")
        yield calls


def gradients(foreign, compiled, packed, monkeypatch, paired=False):
    monkeypatch.setattr(training, "has_varlen_attention", lambda *_: packed)
    model = random_gpt()
    if foreign:
        model = Pretrained(tiny_model(), SimpleNamespace(bos_ids=()))
        model.examine("llama")
    config = tiny_config(data__conversations=True, training__compile=compiled)
    layout, device = Layout(ROWS, False, compiled), Device(CPU, "fp32")
    trainer = training.Trainer(model, CrossEntropy(), config, layout, device, Ranks(), Recorder())
    for seed in (1, 2, 3):
        batch = random_batch(seed)
        batch = Batch(batch.inputs, batch.targets, starts=batch.inputs < 5 * seed)
        if paired:  # Each half of a row is a prompt and two answers.
            place = torch.arange(batch.inputs.size(1)).expand_as(batch.inputs) % (batch.inputs.size(1) // 2)
            targets = batch.targets.where((place > seed) & (place != 7), IGNORE_INDEX)
            batch = Batch(batch.inputs, targets, starts=place == 0, paired=True)
        trainer.forward_backward([batch], batch.mask.sum())
    assert not trainer.reporter.warnings
    return [weight.grad for weight in trainer.parameters]


@pytest.mark.parametrize("foreign", [False, True])
def test_compiled_varlen_attention_has_the_dense_masks_gradients(foreign, flash_calls, monkeypatch):
    expected = gradients(foreign, False, False, monkeypatch)
    assert not flash_calls
    compile_ = torch.compile
    monkeypatch.setattr(torch, "compile", lambda f, **options: compile_(f, backend="aot_eager", **options))
    counters.clear()
    torch.testing.assert_close(gradients(foreign, True, True, monkeypatch), expected, atol=1e-5, rtol=1e-3)
    # Each batch holds another number of conversations, and all take the same graph.
    assert len(set(flash_calls)) == 3 and not counters["graph_break"]
    assert counters["stats"]["unique_graphs"] == (1 if foreign else 2)


@pytest.mark.slow
def test_pairs_share_their_prompt_in_one_compiled_graph(flash_calls, monkeypatch):
    expected = gradients(True, False, False, monkeypatch, paired=True)
    compile_ = torch.compile
    monkeypatch.setattr(torch, "compile", lambda f, **options: compile_(f, backend="aot_eager", **options))
    counters.clear()
    found = gradients(True, True, True, monkeypatch, paired=True)
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-3)
    assert flash_calls and not counters["graph_break"] and counters["stats"]["unique_graphs"] == 1


def test_the_trial_finds_a_kernel_that_lets_texts_see_each_other(flash_calls, monkeypatch):
    trial = packed_attention.varlen_fault.__wrapped__
    assert trial(CPU, torch.float32) is None and flash_calls

    def whole_rows(q, k, v, *_, scale, **__):
        return plain(q, k, v, torch.tensor([0, 192, 384]), True, scale)

    monkeypatch.setattr(varlen, "varlen_attn", whole_rows)
    assert "off by" in trial(CPU, torch.float32)
