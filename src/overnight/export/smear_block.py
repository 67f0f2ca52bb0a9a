"""`Smear` as a stock block, whose heads all attend to the token before.

Every embedding has a 1 in its first channel. From that alone come a query and a key that are the same for all
tokens, so after RoPE a logit depends only on the distance, and it is made to peak sharply at 1. The values copy
the embedding, the output matrix has the smear's vector on its diagonal, and the feed-forward branch is zero. No row
of these matrices holds more than one number, so they survive quantising.
"""

import torch
from torch import Tensor

from overnight.config import ModelConfig
from overnight.errors import OvernightError

# The previous token's logit is this far above any other, which leaves room for bf16's rounding.
_MARGIN = 24
_SMALLEST_GAP = 1e-3


def weights(smear: Tensor, config: ModelConfig) -> dict[str, Tensor]:
    """Return the block's weights for the learned vector `smear`, by their names within the block."""
    size, width = config.head_size, config.width
    frequencies = config.rope_base ** -(torch.arange(0, size, 2) / size)
    pairs, gap = _sharpest_peak(frequencies, config.context)
    # Both have an RMS of 1, which QK-norm keeps. The query is turned back by one position.
    length = (torch.arange(size // 2) < pairs) * (size / pairs) ** 0.5
    query = torch.cat([length * frequencies.cos(), -length * frequencies.sin()])
    key = torch.cat([length, 0 * length])
    gain = (_MARGIN / gap / size**0.5) ** 0.5
    first_channel = torch.eye(1, width)[0]
    # Heads that share their values all give the same channels, so the first of each group is enough.
    output = torch.zeros(width, config.kv_heads, config.heads // config.kv_heads, size)
    output[: len(smear), :, 0] = smear.diag().unflatten(1, (-1, size))
    block = {
        "self_attn.q_proj": torch.outer(gain * query.repeat(config.heads), first_channel),
        "self_attn.k_proj": torch.outer(gain * key.repeat(config.kv_heads), first_channel),
        "self_attn.v_proj": torch.eye(config.kv_width, width),
        "self_attn.o_proj": output.flatten(1),
        "mlp.gate_proj": torch.zeros(config.ffn_width, width),
        "mlp.up_proj": torch.zeros(config.ffn_width, width),
        "mlp.down_proj": torch.zeros(width, config.ffn_width),
    }
    if config.qk_norm:
        block |= {f"self_attn.{name}": torch.full((size,), gain) for name in ("q_norm", "k_norm")}
    return block


def _sharpest_peak(frequencies: Tensor, context: int) -> tuple[int, float]:
    """Return how many of the fastest pairs of channels to use, and how far their mean cosine then stays below 1.

    Slow pairs blunt the peak, and too few pairs come round together again at some other distance.
    """
    cosines = torch.outer(torch.arange(1, max(2, context)), frequencies).cos()
    gaps = 1 - (cosines.cumsum(1) / torch.arange(1, len(frequencies) + 1)).amax(0)
    if gaps.max() < _SMALLEST_GAP:
        raise OvernightError(
            f"Heads of {2 * len(frequencies)} channels cannot tell {context:,} positions apart, as an export of"
            " model.smear needs.",
            "Train with fewer model.heads, or with --set model.smear=false.",
        )
    return int(gaps.argmax()) + 1, float(gaps.max())
