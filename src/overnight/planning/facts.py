"""What planning is told of a request, once its text and its base have been looked at."""

import dataclasses
from collections.abc import Callable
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

    def with_settings(self, **changes: Any) -> Self:
        return dataclasses.replace(self, settings=self.settings.replace(**changes))
