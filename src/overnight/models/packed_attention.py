"""Attention within each of the texts that are packed into a batch, without the work that a dense mask would hide."""

import functools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from overnight.models import kernels

_WIDEST_FLASH_HEAD = 256


class PackedMask(Tensor):
    """The causal mask of texts that lie end to end. Under it torch's attention, in any model, takes them one by one.

    A GPU does that in one call of FlashAttention, which takes no mask. Anything but attention sees a plain mask.
    """

    borders: Tensor
    """Where each text begins among all the batch's tokens, and where the last ends: FlashAttention's `cu_seqlens`."""
    shared: tuple[Tensor, Tensor] | None
    """Where texts share tokens: the batch's token at each place of the texts, and the first place of each token."""

    @classmethod
    def of(cls, mask: Tensor, borders: Tensor, shared: tuple[Tensor, Tensor] | None = None) -> "PackedMask":
        made = mask.as_subclass(cls)
        made.borders, made.shared = borders, shared
        return made

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            return (_attention if func is F.scaled_dot_product_attention else func)(*args, **kwargs or {})


def _attention(query: Tensor, key: Tensor, value: Tensor, attn_mask: PackedMask, **options: Any) -> Tensor:
    size, dtype = query.size(-1), kernels.compute_dtype(query)
    one_by_one = _takes_texts_one_by_one(query)
    if not one_by_one and (size % 8 or size > _WIDEST_FLASH_HEAD or value.size(-1) != size):
        return F.scaled_dot_product_attention(query, key, value, attn_mask, **options)
    q, k, v = (t.to(dtype).transpose(1, 2).flatten(0, 1) for t in (query, key, value))
    if attn_mask.shared:
        q, k, v = (t.index_select(0, attn_mask.shared[0]) for t in (q, k, v))
    borders, scale = attn_mask.borders, options.get("scale")
    if one_by_one:
        texts = zip(*(t.split(borders.diff().tolist()) for t in (q, k, v)), strict=True)
        headed = ([t.transpose(0, 1)[None] for t in text] for text in texts)
        outputs = [kernels.attention(q, k, v, None, True, scale)[0].transpose(0, 1) for q, k, v in headed]
        output: Any = torch.cat(outputs)
    else:
        from torch.nn.attention.varlen import varlen_attn  # It imports the compiler, which takes a second.

        if (groups := q.size(1) // k.size(1)) > 1:  # Not every torch that we take has `enable_gqa` here.
            k, v = k.repeat_interleave(groups, 1), v.repeat_interleave(groups, 1)
        longest = query.size(2)
        output = varlen_attn(q, k, v, borders, borders, longest, longest, scale=scale, window_size=(-1, 0))
    if attn_mask.shared:
        output = output.index_select(0, attn_mask.shared[1])
    return output.unflatten(0, (len(query), -1)).transpose(1, 2)


def _takes_texts_one_by_one(x: Tensor) -> bool:
    return x.is_cpu


def has_varlen_attention(where: torch.device, dtype: torch.dtype, compiled: bool) -> bool:
    """Tell whether a `PackedMask` is the quicker way. On a CPU its shapes change with every batch."""
    if where.type == "cpu":
        return not compiled
    return supports_flash_attention(where, dtype) and varlen_fault(where, dtype) is None


def supports_flash_attention(where: torch.device, dtype: torch.dtype) -> bool:
    built = where.type == "cuda" and torch.backends.cuda.is_flash_attention_available()
    return built and dtype != torch.float32 and torch.cuda.get_device_capability(where) >= (8, 0)


@functools.cache
def varlen_fault(where: torch.device, dtype: torch.dtype) -> str | None:
    """Try a `PackedMask` against the dense one, forwards and backwards, and say how it fails if it does."""
    texts = torch.arange(4).repeat_interleave(torch.tensor([1, 191, 70, 122])).view(2, 1, -1, 1)
    dense = (texts == texts.mT).tril().to(where)
    borders = torch.tensor([0, 1, 192, 262, 384], dtype=torch.int32, device=where)
    q, k, v, upstream = torch.randn(4, 2, 4, 192, 64, generator=torch.Generator().manual_seed(0)).to(where)

    def results(mask: Tensor, dtype: torch.dtype) -> Tensor:
        inputs = [t.to(dtype).detach().requires_grad_() for t in (q, k, v)]
        output = F.scaled_dot_product_attention(inputs[0], inputs[1], inputs[2], mask)
        return torch.stack(
            [output.detach(), *torch.autograd.grad(output, inputs, upstream.to(dtype))]
        ).float()

    try:
        with torch.enable_grad():
            found, expected = results(PackedMask.of(dense, borders), dtype), results(dense, torch.float32)
    except (RuntimeError, TypeError) as error:
        return str(error).strip().partition("\n")[0]
    error_share = float((found - expected).norm() / expected.norm())
    return None if error_share < 0.03 else f"it is off by {error_share:.0%}"
