"""A decoder for generating with Llama's block, which Qwen, Mistral and our GPT share. The style is gpt-fast's.

The new tokens of all sequences lie end to end, so a step reads each weight once. Each sequence attends to a KV cache
of its own. A decoder is used only if it agrees with the model's own forward pass, or is of a `StoredLlama`.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import psutil
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from overnight.config.resolved import NORM_EPSILON
from overnight.models.device import Device
from overnight.models.gpt import GPT, normalise_embedding
from overnight.models.interface import LanguageModel, without_cudnn_attention
from overnight.models.pretrained import Pretrained

Linear = Callable[[Tensor], Tensor]

_LLAMAS = ("llama", "mistral", "qwen2", "qwen3")
_FIXED_ROPES = ("default", "linear", "llama3", "yarn")  # The others change with the length of the text.
_FEWEST_PARAMETERS_TO_PACK = 2**20  # A smaller model stays in the processor's cache as it is.


@dataclass(frozen=True)
class Span:
    """The model is to read `ids[start:end]`. `cache` holds the keys and values of those before them."""

    ids: list[int]
    start: int
    end: int
    cache: Tensor


@dataclass(frozen=True)
class _Block:
    attention_norm: Tensor
    qkv: Linear
    qk_norm: Tensor | None
    output: Linear
    feed_forward_norm: Tensor
    gate_up: Linear
    down: Linear


class Decoder:
    """A `packed` decoder has its own copy of the weights. Any other calls the model's layers, adapters and all."""

    _embedding: Tensor

    def __init__(self, model: LanguageModel, device: Device, packed: bool) -> None:
        self.packed, self._device = packed, device
        self._smear: Tensor | None = None
        self._normalises_embedding = False
        blocks = self._take_gpt(model) if isinstance(model, GPT) else self._take_llama(model)
        head = nn.Linear(1, 1, bias=False, device="meta")
        head.weight = nn.Parameter(model.head_weight.detach(), requires_grad=False)
        if packed:  # A view would keep the model's whole file mapped.
            self._embedding = self._embedding.clone()
        with _pool() as pool:
            fused_head = pool.submit(self._fused, head)
            self._blocks = list(pool.map(lambda parts: self._block(*parts), blocks))
        self._head = fused_head.result()
        self._floors = {
            size: torch.tensor(math.sqrt(size * self._epsilon), device=device.where)
            for size in (self._embedding.size(1), self._head_size)
        }
        self.token_bytes = self.new_cache(1).nbytes

    @classmethod
    def of(cls, model: LanguageModel, device: Device) -> Self | None:
        """Return the model's decoder, unless it has another architecture."""
        if not (isinstance(model, GPT) or (isinstance(model, Pretrained) and is_llama(model.model.config))):
            return None
        has_adapters = any(hasattr(module, "lora_A") for module in model.modules())
        parameters = sum(weight.numel() for weight in model.parameters())
        decoder = cls(model, device, packed=can_pack(device, parameters) and not has_adapters)
        return decoder if decoder.agrees_with(model) else None

    @torch.inference_mode()
    def agrees_with(self, model: LanguageModel) -> bool:
        ids = [token % model.vocab_size for token in (11, 290, 1700, 23, 5000, 130, 7, 1900)][: model.context]
        with self._device.autocast():
            hidden = model.hidden(torch.tensor([ids], device=model.device))
            expected = model.logits(hidden[0, -1]).float()
        (found,) = self([Span(ids, 0, len(ids), self.new_cache(len(ids)))])
        tolerance = 3e-3 if self._device.dtype == model.head_weight.dtype == torch.float32 else 0.1
        return bool((found - expected).norm() <= tolerance * expected.norm())

    @torch.inference_mode()
    def new_cache(self, tokens: int) -> Tensor:
        shape = len(self._blocks), 2 * self._kv_heads, tokens, self._head_size
        return torch.empty(shape, dtype=self._device.dtype, device=self._device.where)

    @torch.inference_mode()
    def __call__(self, spans: Sequence[Span]) -> Tensor:
        """Add the spans to their caches, and return the logits that follow each of those that end their `ids`."""
        tokens = [
            (span.ids[at], span.ids[max(0, at - 1)], at)
            for span in spans
            for at in range(span.start, span.end)
        ]
        ids, previous, positions = torch.tensor(tokens, device=self._device.where).T
        angles = positions[:, None, None] * self._frequencies
        cos, sin = self._rope_gain * angles.cos(), self._rope_gain * angles.sin()
        cos, sin = (torch.cat(halves, -1).to(self._device.dtype) for halves in ([cos, cos], [-sin, sin]))
        lengths = [span.end - span.start for span in spans]
        attentions = [_Attention(span, self._heads) for span in spans]
        x = self._embed(ids, previous)
        # Looking for overrides in a packed matrix would take 10 microseconds of each product.
        with self._device.autocast(), without_cudnn_attention(), torch._C.DisableTorchFunction():
            for layer, block in enumerate(self._blocks):
                qkv = block.qkv(self._norm(x, block.attention_norm)).view(len(x), -1, self._head_size)
                qk = qkv[:, : -self._kv_heads]
                if block.qk_norm is not None:
                    qk.copy_(self._norm(qk.float(), block.qk_norm))
                torch.addcmul(qk * cos, qk.roll(self._head_size // 2, -1), sin, out=qk)
                attended = [
                    attend(layer, part)
                    for attend, part in zip(attentions, qkv.split_with_sizes(lengths), strict=True)
                ]
                x += block.output(torch.cat(attended) if len(spans) > 1 else attended[0])
                gate, up = block.gate_up(self._norm(x, block.feed_forward_norm)).chunk(2, -1)
                x += block.down(F.silu(gate).mul_(up))
            last = [
                part[-1:]
                for part, span in zip(x.split(lengths), spans, strict=True)
                if span.end == len(span.ids)
            ]
            return self._head(self._norm(torch.cat(last), self._last_norm)).float() if last else x[:0]

    def _embed(self, ids: Tensor, previous: Tensor) -> Tensor:
        x = self._embedding[ids].float()
        if self._normalises_embedding:
            x = normalise_embedding(x, training=False)
        if self._smear is not None:
            x += self._smear * normalise_embedding(self._embedding[previous].float(), training=False)
        return x

    def _norm(self, x: Tensor, weight: Tensor) -> Tensor:
        """RMSNorm, in half the time of torch's own on a CPU. `weight` has been scaled by the root of the size."""
        lengths = torch.linalg.vector_norm(x, dim=-1, keepdim=True).hypot_(self._floors[x.size(-1)])
        return (x * weight).div_(lengths)

    def _take_gpt(self, model: Any) -> list[tuple]:
        config = model.config
        self._heads, self._kv_heads = config.heads, config.kv_width // config.head_size
        self._head_size, self._epsilon = config.head_size, NORM_EPSILON
        halves = torch.arange(0, config.head_size, 2, device=model.device) / config.head_size
        self._frequencies, self._rope_gain = config.rope_base**-halves, config.attention_scale**0.5
        self._embedding, self._last_norm = (
            model.embedding.weight.detach(),
            self._gains(model.norm, config.width),
        )
        self._normalises_embedding = config.embedding_norm
        if model.smear:
            self._smear = F.pad(model.smear.weight.detach(), (0, config.width - config.kv_width))
        return [
            (
                (block.attention_norm, block.feed_forward_norm),
                (None, None) if config.qk_norm else (),
                (block.attention.query, block.attention.key, block.attention.value, block.attention.output),
                (block.feed_forward.gate, block.feed_forward.up, block.feed_forward.down),
            )
            for block in model.blocks
        ]

    def _take_llama(self, model: Any) -> list[tuple]:
        config, body = model.model.config, model.model.model
        self._heads, self._kv_heads = config.num_attention_heads, config.num_key_value_heads
        self._head_size, self._epsilon = body.layers[0].self_attn.head_dim, config.rms_norm_eps
        self._frequencies, self._rope_gain = body.rotary_emb.inv_freq, body.rotary_emb.attention_scaling
        self._embedding, self._last_norm = (
            body.embed_tokens.weight.detach(),
            self._gains(body.norm, config.hidden_size),
        )
        return [
            (
                (block.input_layernorm, block.post_attention_layernorm),
                (block.self_attn.q_norm, block.self_attn.k_norm) if config.model_type == "qwen3" else (),
                (
                    block.self_attn.q_proj,
                    block.self_attn.k_proj,
                    block.self_attn.v_proj,
                    block.self_attn.o_proj,
                ),
                (block.mlp.gate_proj, block.mlp.up_proj, block.mlp.down_proj),
            )
            for block in body.layers
        ]

    def _block(self, norms: tuple, qk_norms: tuple, attention: tuple, feed_forward: tuple) -> _Block:
        counts, width = (self._heads, self._kv_heads), self._embedding.size(1)
        qk_gains = [
            self._gains(norm, self._head_size).expand(count, -1)
            for norm, count in zip(qk_norms, counts, strict=False)
        ]
        return _Block(
            attention_norm=self._gains(norms[0], width),
            qkv=self._fused(*attention[:3]),
            qk_norm=torch.cat(qk_gains) if qk_gains else None,
            output=self._fused(attention[3]),
            feed_forward_norm=self._gains(norms[1], width),
            gate_up=self._fused(*feed_forward[:2]),
            down=self._fused(feed_forward[2]),
        )

    def _gains(self, norm: Any, size: int) -> Tensor:
        weight = getattr(norm, "weight", None)
        return (torch.ones(1) if weight is None else weight.detach()).to(
            self._device.where
        ).float() * math.sqrt(size)

    def _fused(self, *layers: Any) -> Linear:
        """Return one layer whose output is those of all `layers`, side by side."""
        if not self.packed:
            return layers[0] if len(layers) == 1 else lambda x: torch.cat([layer(x) for layer in layers], -1)
        weight = torch.cat([layer.weight.detach() for layer in layers]).float()
        bias = (
            None if layers[0].bias is None else torch.cat([layer.bias.detach() for layer in layers]).float()
        )
        if max(map(abs, weight.aminmax())) > torch.finfo(torch.float16).max:  # Packing would clip it.
            return lambda x: F.linear(x, weight, bias)
        matrix = torch.ops.quantized.linear_prepack_fp16(weight, bias)
        multiply = torch.ops.quantized.linear_dynamic_fp16.default
        return lambda x: multiply(x, matrix)


class _Attention:
    """One span's attention. Its views of the cache are made for all layers at once, which is quicker."""

    def __init__(self, span: Span, heads: int) -> None:
        self._heads, self._count = heads, span.end - span.start
        self._new = span.cache[:, :, span.start : span.end].transpose(1, 2).unbind()
        self._keys, self._values = (half.unbind() for half in span.cache[:, None, :, : span.end].chunk(2, 2))
        self._mask = None
        if span.start and self._count > 1:
            self._mask = span.cache.new_full((self._count, span.end), -torch.inf).triu_(span.start + 1)

    def __call__(self, layer: int, qkv: Tensor) -> Tensor:
        q, k, v = qkv[:, : self._heads], self._keys[layer], self._values[layer]
        self._new[layer].copy_(qkv[:, self._heads :])
        if self._count == 1:  # The heads that share keys pass for tokens, so that the keys are read once.
            return F.scaled_dot_product_attention(q.view(1, k.size(1), -1, k.size(3)), k, v).reshape(1, -1)
        # CUDA's efficient kernel takes no grouped heads. So each group passes for a row, with its keys expanded.
        q = q.unflatten(1, (k.size(1), -1)).permute(1, 2, 0, 3)
        k, v = (each.transpose(0, 1).expand(-1, q.size(1), -1, -1) for each in (k, v))
        attended = F.scaled_dot_product_attention(q, k, v, self._mask, is_causal=self._mask is None)
        return attended.permute(2, 0, 1, 3).reshape(self._count, -1)


@contextmanager
def _pool() -> Iterator[ThreadPoolExecutor]:
    """Packing is serial, so matrices are packed side by side, by threads that start no others."""
    threads = torch.get_num_threads()
    try:
        with ThreadPoolExecutor(min(threads, 8), initializer=torch.set_num_threads, initargs=(1,)) as pool:
            yield pool
    finally:
        torch.set_num_threads(threads)


def is_llama(config: Any) -> bool:
    """Tell whether a `transformers` model has this block.

    A short trial would miss a window or a changing RoPE, and in 16 bits take a similar activation for rounding.
    """
    if config.model_type not in _LLAMAS or config.hidden_act != "silu":
        return False
    window = getattr(config, "sliding_window", None) or config.max_position_embeddings
    return window >= config.max_position_embeddings and config.rope_parameters["rope_type"] in _FIXED_ROPES


def can_pack(device: Device, parameters: int) -> bool:
    """Tell whether to hold the matrices in FBGEMM's fp16, for arithmetic in fp32.

    Decoding is bound by the bytes of the weights. On x86 this reads them faster than torch's bf16 and int8 weights.
    Products in int8 are quicker still, but cost a small model more than 0.5% in bits per byte.
    """
    is_x86 = device.kind == "cpu" and "fbgemm" in torch.backends.quantized.supported_engines
    has_room = 3 * parameters < psutil.virtual_memory().available
    return is_x86 and device.precision == "fp32" and has_room and parameters >= _FEWEST_PARAMETERS_TO_PACK
