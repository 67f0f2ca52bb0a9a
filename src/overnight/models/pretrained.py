"""Any causal model of `transformers`, behind the one model interface.

Architectures differ in what their head does and in which masks they obey. Nothing is guessed from a name:
`examine` tries each fast path against the model's own `forward`, and keeps those that agree with it.
"""

import inspect
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from overnight.data.tokenizer import Tokenizer
from overnight.errors import OvernightError
from overnight.models.interface import LanguageModel, Tree, nearly_equal
from overnight.models.packed_attention import PackedMask

_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "context_length")
_WINDOW_KEYS = ("sliding_window", "window_size", "attention_chunk_size")
_CACHE_KEYWORDS = ("cache", "past_key_values", "cache_params", "state")
# For models that state no limit, as in lm-eval.
_USUAL_CONTEXT = 2048


@dataclass
class _Cache:
    """Holds the model's own cache or, for one that keeps none, the ids so far."""

    state: Any = None


class _GivenHidden:
    """Stands for a body's output, of which a head reads only the last hidden state."""

    def __init__(self, hidden: Tensor) -> None:
        self.last_hidden_state = hidden

    def __getitem__(self, key: int | str) -> Tensor:
        return {0: self.last_hidden_state, "last_hidden_state": self.last_hidden_state}[key]

    def keys(self) -> list[str]:
        """A model that also sees, such as Gemma 3, unpacks its text body's output."""
        return ["last_hidden_state"]

    def __getattr__(self, name: str) -> None:
        return None


class Pretrained(LanguageModel):
    """`model` may still lack its weights. Call `examine` once it has them."""

    def __init__(self, model: Any, tokenizer: Tokenizer, context: int | None = None) -> None:
        super().__init__()
        self.model, self.bos_ids = model.eval(), tokenizer.bos_ids
        _fuse_gelu(model)
        config = model.config.get_text_config(decoder=True)
        self.context = context or context_of(config)
        self.vocab_size = len(self.head_weight)
        self.linear_head = False
        accepted = inspect.signature(self._body.forward).parameters
        self._cache_keyword = next((name for name in _CACHE_KEYWORDS if name in accepted), None)
        self._window = min(_limits(config, _WINDOW_KEYS), default=self.context)
        blocks = self.transformer_blocks()
        matrices = sum(p.numel() for block in blocks for p in block.parameters() if p.ndim > 1)
        attention = 12 * len(blocks) * self.head_weight.size(1) * self.context
        self.flops_per_token = 6 * (matrices + self.head_weight.numel()) + attention

    @property
    def _body(self) -> Any:
        decoder = self.model.get_decoder()
        # A few architectures call their output matrix `decoder`.
        return decoder if hasattr(decoder, "config") else self.model.base_model

    @property
    def head_weight(self) -> Tensor:
        return self.model.get_output_embeddings().weight

    def train(self, mode: bool = True) -> Self:
        """The model's own dropout stays off: it would draw numbers that no checkpoint holds."""
        self.training = mode
        return self

    def hidden(
        self, ids: Tensor, cache: _Cache | None = None, noise: Tensor | None = None, tree: Tree | None = None
    ) -> Tensor:
        if tree is not None:
            # Every attention routine takes a mask to add. Not all take one of booleans.
            bias = torch.zeros_like(tree.visible, dtype=self.head_weight.dtype)
            bias.masked_fill_(~tree.visible, -torch.inf)
            if isinstance(tree.visible, PackedMask):
                bias = PackedMask.of(bias, tree.visible.borders, tree.visible.shared)
            return self._body(
                input_ids=ids, position_ids=tree.positions, attention_mask=bias, use_cache=False
            )[0]
        if cache is None:
            return self._body(input_ids=ids, use_cache=False)[0]
        if self._cache_keyword is None:
            cache.state = ids if cache.state is None else torch.cat([cache.state, ids], 1)
            return self.hidden(cache.state)[:, -ids.size(1) :]
        output = self._body(input_ids=ids, use_cache=True, **{self._cache_keyword: cache.state})
        cache.state = getattr(output, self._cache_keyword)
        return output[0]

    def logits(self, hidden: Tensor) -> Tensor:
        if self.linear_head:
            return self._linear_logits(hidden)
        # Whatever bias, scale or cap the head has is written in the model's `forward`, so run that.
        rows = hidden.reshape(1, -1, hidden.size(-1))
        body = self._body
        body.forward = lambda *_, **__: _GivenHidden(rows)
        try:
            logits = self._own_logits(rows.new_zeros(rows.shape[:2], dtype=torch.int64))
        finally:
            del body.forward
        return logits.view(*hidden.shape[:-1], -1)

    def freeze_unused(self) -> None:
        """Leave only the body and the head to train: text never reaches a tower for images or sound."""
        self.model.requires_grad_(False)
        self._body.requires_grad_(True)
        self.model.get_output_embeddings().requires_grad_(True)

    def new_cache(self) -> _Cache:
        return _Cache()

    def transformer_blocks(self) -> list[nn.Module]:
        lists = (module for module in self._body.modules() if isinstance(module, nn.ModuleList))
        return list(max(lists, key=lambda blocks: sum(p.numel() for p in blocks.parameters()), default=[]))

    @torch.no_grad()
    def examine(self, name: str) -> None:
        """Refuse a model that is not causal, and find which fast paths are right for this one."""
        first, second = [11, 29, 17, 23, 5], [11, 29, 13, 7, 19]
        ids = torch.tensor([first, second], device=self.device) % self.vocab_size
        hidden = self.hidden(ids)
        if not nearly_equal(hidden[0, :2], hidden[1, :2]):
            raise OvernightError(
                f"{name} is not a causal language model: its tokens see the ones that follow them.",
                "Give a model that writes from left to right, such as GPT-2, Llama or Qwen.",
            )
        # Large states, because a cap leaves small logits as they are.
        loud = 64 * hidden[0]
        self.linear_head = torch.equal(self.logits(loud).float(), self._linear_logits(loud).float())
        if not nearly_equal(self.logits(hidden), self._own_logits(ids)):
            raise OvernightError(
                f"The head of {name} ({type(self.model).__name__}) cannot be run apart from its body.",
                "Choose a model of another architecture.",
            )
        if self.obeys_tree_masks(5):
            # A mask of ours replaces the model's own, sliding window and all.
            self.largest_tree = min(self._window, self.context)

    def _linear_logits(self, hidden: Tensor) -> Tensor:
        # Some bodies, such as Mamba's, keep their residual stream in fp32 whatever their weights are.
        return super().logits(hidden.to(self.head_weight.dtype))

    def _own_logits(self, ids: Tensor) -> Tensor:
        return self.model(input_ids=ids, use_cache=False).logits


def context_of(config: Any) -> int:
    """Return the longest sequence that a `transformers` configuration allows."""
    return next(iter(_limits(config.get_text_config(decoder=True), _CONTEXT_KEYS)), _USUAL_CONTEXT)


def _fuse_gelu(model: nn.Module) -> None:
    """GPT-2's activation is spelled out in eight operations, and torch has the same function in one."""
    for name, module in list(model.named_modules()):
        if type(module).__name__ == "NewGELUActivation":
            model.set_submodule(name, nn.GELU("tanh"))


def _limits(config: Any, keys: tuple[str, ...]) -> list[int]:
    values = (getattr(config, key, None) for key in keys)
    return [value for value in values if isinstance(value, int) and value > 0]
