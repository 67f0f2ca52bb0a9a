"""What planning is told of a request, once its text and its base have been looked at."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from overnight.config import Settings
from overnight.planning.corpus import CorpusStats
from overnight.planning.memory import BaseModel


@dataclass(frozen=True)
class Facts:
    """The settings, the text and the base model, which are the same on every machine."""

    settings: Settings
    text: CorpusStats
    base: BaseModel | None = None
    downloads: Callable[[int | None], tuple[int, int]] | None = None
    """The files and bytes to download for so many tokens. None means that the text is already prepared."""
    streamed: bool = False
    chat: "Facts | None" = None
    """The facts of the stage that `--chat` adds."""
    sources: Sequence[CorpusStats] = ()
    """The size of each weighted source, and of any replayed text. `text` is an epoch of their mixture."""
    exact_tokens: int | None = None
    """The tokens to price, where the model is only imagined and its batches mean nothing."""

    def with_settings(self, **changes: Any) -> Self:
        return dataclasses.replace(self, settings=self.settings.replace(**changes))
