"""The views of what a loaded model gives."""

import math
from collections.abc import Iterator

from overnight.api.model import NextTokens, TokenLosses
from overnight.display.blocks import Block, Shaded, Table
from overnight.evaluation.text import TextScore

_DARKEST_LOSS = 10.0
_MOST_SHADED = 5000


def score(found: TextScore) -> Iterator[Block]:
    figures = found.loss, found.bits_per_byte, found.bits_per_character
    yield Table(
        ["Loss per token", "Bits per byte", "Bits per character", "Tokens"],
        [[*(f"{each:.4f}" for each in figures), f"{found.tokens:,}"]],
    )


def next_tokens(tokens: NextTokens) -> Iterator[Block]:
    rows = [
        [repr(each.text), str(each.id), f"{each.probability:.2%}", "█" * round(40 * each.probability)]
        for each in tokens[:50]
    ]
    yield Table(["Token", "Id", "Probability", ""], rows)
    if len(tokens) > len(rows):
        yield f"These are the first {len(rows)} of {len(tokens):,}."


def token_losses(tokens: TokenLosses) -> Iterator[Block]:
    pieces, loss = [], 0.0
    for each in tokens[:_MOST_SHADED]:
        loss += each.loss
        if each.text:  # The tokens of one character are shown as one.
            pieces.append(
                (each.text, min(1, loss / _DARKEST_LOSS), f"loss {loss:.2f}, {math.exp(-loss):.2%}")
            )
            loss = 0.0
    yield Shaded(pieces)
    if len(tokens) > _MOST_SHADED:
        yield f"These are the first {_MOST_SHADED:,} of {len(tokens):,} tokens."
    yield "The darker a token, the higher its loss. Point at one for its figures."
