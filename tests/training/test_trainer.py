"""The step, against plain torch."""

import pytest
import torch
from support import program
from torch._dynamo.utils import counters
from torch.utils._python_dispatch import TorchDispatchMode
from trainer_support import ROWS, plain_loss_and_gradients, random_batch, random_gpt, tiny_trainer

from overnight.planning.layout import Layout
from overnight.training.dataloader import IGNORE_INDEX, Batch
from overnight.training.losses import linear_cross_entropy

RECIPES = pytest.mark.parametrize("recipe", ["portable", "classic"])


def assert_plain_gradients(trainer, batch, tolerance=1e-3, **changes):
    expected, gradients = plain_loss_and_gradients(random_gpt(**changes), batch)
    loss = trainer.forward_backward(batch.split(trainer.micro_batch), batch.mask.sum())
    trainer.grad_clip = 0
    trainer.unscale_and_clip(want_norm=False)
    assert loss.item() == pytest.approx(expected.item(), abs=tolerance / 6)
    for parameter, gradient in zip(trainer.parameters, gradients, strict=True):
        assert (parameter.grad - gradient).norm() < tolerance * gradient.norm()
    trainer.zero_grad()


class Products(TorchDispatchMode):
    """Notes the dtype of each matrix product."""

    def __init__(self):
        super().__init__()
        self.dtypes = []

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        if function.overloadpacket is torch.ops.aten.mm:
            self.dtypes.append(arguments[0].dtype)
        return function(*arguments, **(keywords or {}))


@RECIPES
@pytest.mark.parametrize("kv_heads", [4, 2])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 0.001), ("bf16", 0.06), ("fp16", 0.01)])
def test_the_mean_is_over_the_counted_tokens_of_all_micro_batches(recipe, kv_heads, precision, tolerance):
    changes = {"recipe": recipe, "model__kv_heads": kv_heads}
    trainer = tiny_trainer(precision, Layout(3, False, False), **changes)
    assert_plain_gradients(trainer, random_batch(masked=True), tolerance, **changes)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_every_product_is_in_the_chosen_precision(precision):
    trainer = tiny_trainer(precision)
    with Products() as products:
        trainer.train_step(random_batch(), 1.0, 0.5)
    assert set(products.dtypes) == {trainer.device.dtype}


def test_a_batch_with_no_target_has_no_gradient():
    inputs = random_batch().inputs
    loss, norm = tiny_trainer().train_step(Batch(inputs, torch.full_like(inputs, IGNORE_INDEX)), 1.0, 0.5)
    assert loss == norm == 0


def test_the_chunked_loss_is_cross_entropy_over_several_chunks():
    torch.manual_seed(0)
    hidden, head = torch.randn(2500, 8, requires_grad=True), torch.randn(4096, 8, requires_grad=True)
    targets = torch.randint(4096, (2500,)).where(torch.rand(2500) < 0.7, IGNORE_INDEX)
    ours = linear_cross_entropy(hidden, head, targets) / 1000
    plain = torch.nn.functional.cross_entropy(hidden @ head.T, targets, reduction="sum") / 1000
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(*(torch.autograd.grad(loss, [hidden, head]) for loss in (ours, plain)))


def test_activation_checkpointing_runs_each_block_twice_for_the_same_gradients():
    for checkpointing, passes in [(False, 1), (True, 2)]:
        trainer, calls = tiny_trainer(layout=Layout(ROWS, False, checkpointing)), []
        trainer.model.blocks[0].attention.register_forward_pre_hook(lambda *_, calls=calls: calls.append(1))
        assert_plain_gradients(trainer, random_batch())
        assert len(calls) == passes


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("limit", [0.3, 1000])
def test_clipping_is_torchs(precision, limit):
    model, batch = random_gpt(), random_batch()
    for parameter, gradient in zip(
        model.parameters(), plain_loss_and_gradients(model, batch)[1], strict=True
    ):
        parameter.grad = gradient
    expected = torch.nn.utils.clip_grad_norm_(model.parameters(), limit)
    trainer = tiny_trainer(precision, training__grad_clip=limit)
    trainer.forward_backward([batch], batch.mask.sum())
    norm, _ = trainer.unscale_and_clip(want_norm=False)
    assert 0.3 < expected < 1000 and norm.item() == pytest.approx(expected.item(), rel=0.01)
    for ours, theirs in zip(trainer.parameters, model.parameters(), strict=True):
        assert (ours.grad - theirs.grad).norm() < 0.01 * theirs.grad.norm()


@RECIPES
def test_the_loss_scale_follows_the_batch_grows_slowly_and_halves_when_a_step_is_skipped(recipe):
    assert tiny_trainer("fp16", training__batch_tokens=24 * 2**14).loss_scale == 2**22
    trainer = tiny_trainer("fp16", recipe=recipe)
    trainer.train_step(random_batch(), 1.0, 0.5)
    assert trainer.loss_scale.item() == pytest.approx(2**11 * 2**0.001)
    trainer.loss_scale.fill_(2.0**40)
    tensors = [
        *trainer.parameters,
        *(t for name, t in trainer.optimizer_state().items() if name != "loss_scale"),
    ]
    before = [tensor.clone() for tensor in tensors]
    _, norm = trainer.train_step(random_batch(), 1.0, 0.5)
    assert not norm.isfinite() and trainer.loss_scale == 2**39
    assert all(map(torch.equal, before, tensors))


@pytest.mark.slow
def test_all_blocks_share_one_compiled_graph_and_the_smear_and_the_masked_loss_have_one_each():
    program("g++")
    counters.clear()
    trainer = tiny_trainer(layout=Layout(ROWS // 2, False, False), training__compile=True)
    trainer.dry_run(random_batch())
    for seed in (1, 2):
        assert_plain_gradients(trainer, random_batch(seed, masked=True))
    with trainer.eval_mode() as model, torch.no_grad():
        model.hidden(random_batch().inputs[:1, :5])
    assert not trainer.reporter.warnings and trainer.compiler.enabled
    assert counters["stats"]["unique_graphs"] == 3 and not counters["graph_break"]


@pytest.fixture
def backend(monkeypatch):
    """Compile with a given backend in Inductor's place."""
    compile_ = torch.compile
    return lambda given: monkeypatch.setattr(
        torch, "compile", lambda f, **options: compile_(f, backend=given)
    )


def test_dropout_bf16_and_activation_checkpointing_add_no_graph(backend):
    backend("aot_eager")
    counters.clear()
    changes = {"recipe": "classic", "training__dropout": 0.1}
    layout, batch = Layout(ROWS, False, True), random_batch()
    batch = Batch(batch.inputs, batch.targets, noise=batch.inputs)
    eager, compiled = (tiny_trainer("bf16", layout, **changes, training__compile=on) for on in (False, True))
    for _ in range(2):
        found, expected = (trainer.train_step(batch, 1.0, 0.5)[0].item() for trainer in (compiled, eager))
        assert found == pytest.approx(expected, abs=0.03)
    assert compiled.compiler.enabled and counters["stats"]["unique_graphs"] == 2


@pytest.mark.parametrize("stage", ["import", "forward", "backward"])
def test_where_compiling_fails_it_names_the_cause_once_and_trains_eagerly(backend, monkeypatch, stage):
    from torch._dynamo.backends.common import aot_autograd

    def fail(*_, **__):
        raise UnicodeDecodeError("gbk", b"\x94", 0, 1, "illegal multibyte sequence")

    if stage == "import":
        monkeypatch.setattr(torch, "compile", fail)
    else:
        backend(
            fail if stage == "forward" else aot_autograd(fw_compiler=lambda graph, _: graph, bw_compiler=fail)
        )
    trainer = tiny_trainer(layout=Layout(ROWS, False, True), training__compile=True)
    trainer.dry_run(random_batch())
    assert_plain_gradients(trainer, random_batch())
    (warning,) = trainer.reporter.warnings
    assert "'gbk' codec can't decode" in warning and not trainer.compiler.enabled
