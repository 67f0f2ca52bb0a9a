"""The GPT: pre-norm blocks of RoPE attention and SwiGLU, without biases.

With QK-norm the block is Qwen3's, and without it Llama's. `export/hf_mapping.py` names its weights for them, and
`export/smear_block.py` builds one more such block that does what `Smear` does.
"""

from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from overnight.config import ModelConfig
from overnight.models import kernels
from overnight.models.interface import LanguageModel, Tree

_DROPOUT_MASKS = 4099
_SOFT_TYING_GAIN = 16  # Over the width, it lets the tie learn at the blocks' rate.
UNTIED_EMBEDDING_STD = 0.8


class KVCache:
    """Holds the keys and values of the tokens seen so far, in buffers that are allocated once."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.length = 0
        self.last_embedding: Tensor | None = None
        self._buffers: dict[nn.Module, Tensor] = {}

    def extend(self, layer: nn.Module, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        batch, heads, added, size = k.shape
        if layer not in self._buffers:
            self._buffers[layer] = k.new_empty(2, batch, heads, self.capacity, size)
        keys, values = self._buffers[layer][:, :, :, : self.length + added]
        keys[:, :, self.length :], values[:, :, self.length :] = k, v
        return keys, values


class RMSNorm(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(config.width)) if config.norm_weights else None

    def forward(self, x: Tensor) -> Tensor:
        x = kernels.rms_norm(x, self.training)
        return x if self.weight is None else x * self.weight.to(x.dtype)


def apply_rope(x: Tensor, rope: Tensor) -> Tensor:
    """Rotate each channel of a head's first half with its twin in the second (RoPE, Su et al. 2021)."""
    cos, signed_sin = rope[..., : x.size(2), :].to(x.dtype)
    swapped = x.unflatten(-1, (2, -1)).flip(-2).flatten(-2)
    return torch.addcmul(x * cos, swapped, signed_sin)


def normalise_embedding(x: Tensor, training: bool) -> Tensor:
    """Return rows of RMS 1. The export of `Smear` needs that exactly, and a first channel that is always 1."""
    return F.pad(kernels.rms_norm(x[..., 1:], training, epsilon=1e-12), (1, 0), value=1.0)


class Smear(nn.Module):
    """Normalises each token's embedding, and adds the one before it times a learned vector (token smear).

    So one attention layer can find what followed a token earlier (an induction head), which otherwise takes two.
    A first token stands in for the one before it.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        # An export passes the channels through a block's values, of which grouped heads have fewer.
        self.weight = nn.Parameter(torch.zeros(config.kv_width))

    def forward(self, x: Tensor, parents: Tensor | None, cache: KVCache | None) -> Tensor:
        x = normalise_embedding(x, self.training)
        if parents is not None:
            previous = x.take_along_dim(parents[..., None], 1)
        else:
            first = x[:, :1] if cache is None or cache.last_embedding is None else cache.last_embedding
            previous = torch.cat([first, x[:, :-1]], 1)
        if cache is not None:
            cache.last_embedding = x[:, -1:]
        return torch.addcmul(x, previous, F.pad(self.weight, (0, x.size(-1) - len(self.weight))).to(x.dtype))


class Attention(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.head_size, self.qk_norm = config.head_size, config.qk_norm
        self.query = nn.Linear(config.width, config.width, bias=False)
        self.key = nn.Linear(config.width, config.kv_width, bias=False)
        self.value = nn.Linear(config.width, config.kv_width, bias=False)
        self.output = nn.Linear(config.width, config.width, bias=False)

    def forward(self, x: Tensor, rope: Tensor, mask: Tensor | None, cache: KVCache | None) -> Tensor:
        q, k, v = (
            project(x).unflatten(-1, (-1, self.head_size)) for project in (self.query, self.key, self.value)
        )
        if self.qk_norm:
            q, k = kernels.rms_norm(q, self.training), kernels.rms_norm(k, self.training)
        q, k, v = (t.transpose(1, 2) for t in (apply_rope(q, rope), apply_rope(k, rope), v))
        if cache is not None:
            k, v = cache.extend(self, k, v)
        return self.output(kernels.attention(q, k, v, mask, self.training).transpose(1, 2).flatten(2))


class FeedForward(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.gate = nn.Linear(config.width, config.ffn_width, bias=False)
        self.up = nn.Linear(config.width, config.ffn_width, bias=False)
        self.down = nn.Linear(config.ffn_width, config.width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(F.silu(self.gate(x)) * self.up(x))


class Block(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.attention_norm = RMSNorm(config)
        self.attention = Attention(config)
        self.feed_forward_norm = RMSNorm(config)
        self.feed_forward = FeedForward(config)

    def forward(
        self, x: Tensor, rope: Tensor, mask: Tensor | None, cache: KVCache | None, dropout: Tensor | None
    ) -> Tensor:
        update = self.attention(self.attention_norm(x), rope, mask, cache)
        x = x + (update if dropout is None else update * dropout[0])
        update = self.feed_forward(self.feed_forward_norm(x))
        return x + (update if dropout is None else update * dropout[1])


class GPT(LanguageModel):
    rope: Tensor
    dropout_masks: Tensor

    def __init__(self, config: ModelConfig, dropout: float = 0.0, soft_tying: bool = False) -> None:
        super().__init__()
        self.config = config
        self.context, self.vocab_size = config.context, config.vocab_size
        self.flops_per_token = config.flops_per_token()
        self.embedding = nn.Embedding(config.vocab_size, config.width)
        self.smear = Smear(config) if config.smear else None
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.layers))
        self.norm = RMSNorm(config)
        self.head = None if config.tied_embeddings else nn.Linear(config.width, config.vocab_size, bias=False)
        self.tie = nn.Parameter(torch.zeros(config.width, config.width)) if soft_tying else None
        self._init_weights()
        self.register_buffer("rope", _rope_table(config), persistent=False)
        # Each token's noise picks masks from a fixed table. That is quicker than drawing them, and
        # gives the same masks however a batch is divided among micro-batches and ranks.
        masks = torch.rand(_DROPOUT_MASKS if dropout else 0, config.width) >= dropout
        self.register_buffer("dropout_masks", masks / (1 - dropout), persistent=False)

    def _init_weights(self) -> None:
        config = self.config
        # GPT-2's 0.02 at its width. Kept at 0.02, a narrow model stalls for hundreds of steps.
        std = 0.02 * (768 / config.width) ** 0.5
        residual = 0.0 if config.zero_init else std / (2 * config.layers) ** 0.5
        stds = {"embedding": 1.5 * std, "output": residual, "down": residual}
        if config.zero_init and not config.tied_embeddings:
            stds |= {"embedding": UNTIED_EMBEDDING_STD, "head": 0.001}
        for name, module in self.named_modules():
            if isinstance(module, nn.Linear | nn.Embedding):
                nn.init.normal_(module.weight, std=stds.get(name.rpartition(".")[2], std))

    def hidden(
        self, ids: Tensor, cache: KVCache | None = None, noise: Tensor | None = None, tree: Tree | None = None
    ) -> Tensor:
        x = self.embedding(ids)
        # A bf16 residual stream halves the memory traffic; an fp16 one could overflow.
        if kernels.compute_dtype(x) == torch.bfloat16:
            x = x.bfloat16()
        if self.config.embedding_norm:
            previous = tree.previous if tree and self.smear else None
            x = self.smear(x, previous, cache) if self.smear else normalise_embedding(x, self.training)
        start = 0 if cache is None else cache.length
        end = start + ids.size(1)
        mask: Tensor | None
        if tree is not None:
            rope, mask = self.rope[:, tree.positions].to(x.dtype), tree.visible
        else:
            rope = self.rope[:, start:end].to(x.dtype)
            mask = ids.new_ones(end - start, end, dtype=torch.bool).tril(start) if start else None
        dropout = self._dropout(noise, x.dtype)
        if dropout is not None:
            x = x * dropout[-1]
        for index, block in enumerate(self.blocks):
            x = block(x, rope, mask, cache, None if dropout is None else dropout[2 * index : 2 * index + 2])
        if cache is not None:
            cache.length = end
        return self.norm(x)

    def _dropout(self, noise: Tensor | None, dtype: torch.dtype) -> Tensor | None:
        """Return a mask for each token at each site: two in every block, and the embedding."""
        if noise is None:
            return None
        sites = torch.arange(2 * len(self.blocks) + 1, device=noise.device).view(-1, 1, 1)
        rows = (noise + sites * (1 + noise // _DROPOUT_MASKS)) % _DROPOUT_MASKS
        return F.embedding(rows, self.dropout_masks.to(dtype))

    @property
    def head_weight(self) -> Tensor:
        """Soft tying adds a learned map of each token's embedding to its row, so the two tables teach each other."""
        weight = (self.embedding if self.head is None else self.head).weight
        if self.tie is None:
            return weight
        rows = kernels.rms_norm(self.embedding.weight.to(kernels.compute_dtype(weight)), self.training)
        return weight + F.linear(rows, self.tie * (_SOFT_TYING_GAIN / self.config.width))

    @torch.no_grad()
    def merge_tie(self) -> None:
        """Leave a plain head that gives the same logits."""
        if self.head is not None and self.tie is not None:
            self.head.weight.copy_(self.head_weight)
            self.tie = None

    @cached_property
    def largest_tree(self) -> int:  # type: ignore[override]
        return max(self.context, 1024) if self.obeys_tree_masks(min(self.context, 512)) else 0

    def new_cache(self) -> KVCache:
        return KVCache(self.context)

    def transformer_blocks(self) -> list[nn.Module]:
        return list(self.blocks) if self.smear is None else [self.smear, *self.blocks]


def _rope_table(config: ModelConfig) -> Tensor:
    """Return cosines and signed sines, as [2, context, heads, head size]: broadcasting over heads is slower."""
    frequencies = config.rope_base ** -(torch.arange(0, config.head_size, 2) / config.head_size)
    angles = torch.outer(torch.arange(config.context), frequencies)
    cos, sin = angles.cos(), angles.sin()
    table = torch.stack([torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1)])
    table *= config.attention_scale**0.5  # Queries and keys both pass through it, so this costs nothing.
    return table.unsqueeze(2).repeat(1, 1, config.heads, 1)
