"""What planning knows of the training text."""

import math
from dataclasses import dataclass

from overnight.planning.constants import BYTES_PER_TOKEN_OFFSET, BYTES_PER_TOKEN_SLOPE

MAX_BIGRAM_TOKENS = 2**25
USUAL_BYTES_PER_TOKEN = 4.4


def bytes_per_token(vocab_size: int) -> float:
    """Return what a BPE of that size gives on English."""
    return max(1.0, BYTES_PER_TOKEN_SLOPE * math.log2(vocab_size) + BYTES_PER_TOKEN_OFFSET)


@dataclass(frozen=True)
class CorpusStats:
    """The size of the text. Its tokens are estimated until it has been prepared, and counted from then on."""

    bytes: float
    vocab_size: int | None = None
    bytes_per_token: float | None = None
    largest_vocabulary: int | None = None
    countable_tokens: int = MAX_BIGRAM_TOKENS
    """The tokens at hand for bigram initialisation, where the cache holds only a part of the text."""
    packed: bool = False
    """Whether whole examples are packed into sequences, as conversations are."""

    def tokens(self, vocab_size: int) -> int:
        return round(self.bytes / (self.bytes_per_token or bytes_per_token(vocab_size)))

    def countable(self, vocab_size: int) -> int:
        return min(self.tokens(vocab_size), self.countable_tokens)
