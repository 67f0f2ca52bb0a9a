"""LoRA (Hu et al. 2021) on every matrix of the blocks, through peft, and an 8-bit base beneath them."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from overnight.errors import OvernightError
from overnight.models.extras import import_bitsandbytes, import_peft
from overnight.models.interface import LanguageModel
from overnight.models.pretrained import Pretrained

# With a fixed alpha, the best learning rate hardly depends on the rank.
ALPHA = 32


def lora_config(rank: int, targets: list[str], **options: Any) -> Any:
    return import_peft().LoraConfig(r=rank, lora_alpha=ALPHA, target_modules=targets, **options)


def stacked_experts(module: nn.Module) -> list[str]:
    """Name the module's own parameters that hold one matrix for each expert, in place of linear layers."""
    if isinstance(module, nn.Conv1d | nn.ConvTranspose1d):
        return []
    return [name for name, p in module.named_parameters(recurse=False) if p.ndim == 3 and min(p.shape) > 1]


def add_adapters(model: LanguageModel, rank: int, adapt_experts: bool) -> None:
    """Change `model` in place, so that only its adapters train."""
    peft = import_peft()
    from transformers.pytorch_utils import Conv1D  # GPT-2's linear layer, stored transposed.

    inside = {module for block in model.transformer_blocks() for module in block.modules()}
    inside -= _bypassed_layers(model)
    targets = {
        name: module
        for name, module in model.named_modules()
        if module in inside and isinstance(module, nn.Linear | Conv1D)
    }
    if not targets:
        raise OvernightError("This model's blocks have no linear layer to adapt.", "Leave out --lora.")
    transposed = any(isinstance(module, Conv1D) for module in targets.values())
    experts = [
        f"{name}.{parameter}"
        for name, module in model.named_modules()
        if adapt_experts and module in inside
        for parameter in stacked_experts(module)
    ]
    config = lora_config(rank, list(targets), fan_in_fan_out=transposed, target_parameters=experts or None)
    peft.LoraModel(model, config, "default")
    for layer in _adapted_layers(model):
        layer.cast_input_dtype_enabled = False  # Autocast would only cast it back.
        layer.lora_A.float(), layer.lora_B.float()


@torch.no_grad()
def _bypassed_layers(model: LanguageModel) -> set[nn.Module]:
    """Return the layers whose parent runs without calling them, as Mamba's `dt_proj`. No adapter would learn there."""
    if not isinstance(model, Pretrained):
        return set()
    called: set[nn.Module] = set()
    with nn.modules.module.register_module_forward_pre_hook(lambda module, _: called.add(module)):
        model.hidden(torch.zeros(1, 2, dtype=torch.int64, device=model.device))
    children = {child for parent in called for child in parent.children()}
    return {child for child in children - called if isinstance(child, nn.Linear)}


def merge_adapters(model: LanguageModel) -> None:
    """Add any adapters to the matrices beneath them, and take them out."""
    adapted = [(name, module) for name, module in model.named_modules() if hasattr(module, "lora_A")]
    for name, layer in reversed(adapted):  # Inner ones come first, where one wraps another.
        layer.merge()
        model.set_submodule(name, layer.get_base_layer())
    if adapted:
        model.requires_grad_(True)


def quantize_base(model: LanguageModel) -> None:
    """Hold the frozen matrices under the adapters in 8 bits, converting one at a time. Experts stay as they are."""
    for layer in _adapted_layers(model):
        if stacked_experts(layer.get_base_layer()):
            continue
        weight = layer.base_layer.weight
        layer.base_layer = _EightBitLinear(
            weight.T if layer.fan_in_fan_out else weight, layer.base_layer.bias
        )


def _adapted_layers(model: LanguageModel) -> list[Any]:
    return [module for module in model.modules() if hasattr(module, "lora_A")]


class _EightBitLinear(nn.Module):
    """Only the weights are rounded. bitsandbytes' own layer also rounds activations, by way of fp16."""

    codes: Tensor
    scales: Tensor

    def __init__(self, weight: Tensor, bias: nn.Parameter | None) -> None:
        super().__init__()
        functional = import_bitsandbytes().functional
        codes, scales, _ = functional.int8_vectorwise_quant(weight.detach().float().contiguous())
        self.register_buffer("codes", codes)
        self.register_buffer("scales", scales)
        self.bias = bias

    def forward(self, x: Tensor) -> Tensor:
        product = _EightBitProduct.apply(x, self.codes, self.scales)
        return product if self.bias is None else product + self.bias.to(product.dtype)


class _EightBitProduct(torch.autograd.Function):
    """Widens the matrix again for the backward pass, where autograd would keep the wide copy."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, codes: Tensor, scales: Tensor) -> Tensor:
        ctx.save_for_backward(codes, scales)
        return F.linear(x, _widened(codes, scales).to(x.dtype))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient @ _widened(*ctx.saved_tensors).to(gradient.dtype), None, None


def _widened(codes: Tensor, scales: Tensor) -> Tensor:
    return torch.ops.bitsandbytes.int8_vectorwise_dequant(codes, scales)
