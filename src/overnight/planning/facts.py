"""What planning is told of a request, once its text and its base have been looked at."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from overnight.config import Settings
from overnight.planning.constants import BYTES_PER_TOKEN_OFFSET, BYTES_PER_TOKEN_SLOPE
from overnight.planning.memory import BaseModel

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
    shares_prompts: bool = False
    """Whether they are an assistant's: short exchanges under one system prompt."""

    def tokens(self, vocab_size: int) -> int:
        return round(self.bytes / (self.bytes_per_token or bytes_per_token(vocab_size)))

    def countable(self, vocab_size: int) -> int:
        return min(self.tokens(vocab_size), self.countable_tokens)


@dataclass(frozen=True)
class Documents:
    """The passages that an assistant is to learn. The tokens are the means of one conversation."""

    passages: int
    asking_tokens: float
    """The question and the chat template."""
    answer_tokens: float
    context: int
    teacher_parameters: int | None
    """This is None for a teacher at an address."""


@dataclass(frozen=True)
class Facts:
    """The settings, the text and the base model, which are the same on every machine."""

    settings: Settings
    text: CorpusStats
    base: BaseModel | None = None
    downloads: Callable[[int | None], tuple[int, int]] | None = None
    """The files and bytes to download for so many tokens. None means that the text is already prepared."""
    streamed: bool = False
    later: "Sequence[Facts]" = ()
    """The facts of the stages that follow this one."""
    sources: Sequence[CorpusStats] = ()
    """The size of each weighted source, and of any replayed text. `text` is an epoch of their mixture."""
    exact_tokens: int | None = None
    """The tokens to price, where the model is only imagined and its batches mean nothing."""
    documents: Documents | None = None
    """These are set where questions are yet to be written. `text` is then the passages."""
    is_faq: bool | None = None
    """This is known once conversations have been prepared."""

    def with_settings(self, **changes: Any) -> Self:
        return dataclasses.replace(self, settings=self.settings.replace(**changes))
