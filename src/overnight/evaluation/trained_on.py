"""Whether a run was trained on what it is scored on. Such a score shows what it recalls, and no more."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from overnight.data.cache import TokenCache
from overnight.errors import OvernightError

_SEARCHED_TOKENS, _PASSAGES, _PASSAGE_CHARACTERS = 16_000_000, 20, 200
# A passage's first and last tokens depend on the text around it. The others are proof only if they are many.
_FEWEST_INNER_TOKENS = 8


@dataclass(frozen=True)
class TrainingText:
    """`sources` stand in for the caches that are gone."""

    caches: Sequence[TokenCache]
    sources: Sequence[str]

    def holds(self, files: Sequence[str], texts: Sequence[str]) -> bool:
        """Tell whether any of these files was trained on, or most of a sample of these texts."""
        paths = [Path(name).expanduser().resolve() for name in files]
        if any(path in self._files or not self._places.isdisjoint([path, *path.parents]) for path in paths):
            return True
        passages = [_passage(text) for text in texts[:: max(1, len(texts) // _PASSAGES)] if text.strip()]
        return 2 * sum(map(self._has, passages)) > len(passages)

    def _has(self, passage: str) -> bool:
        for cache, tokens in zip(self.caches, self._tokens, strict=True):
            ids = cache.tokenizer.backend.encode(passage, add_special_tokens=False).ids
            sought = ids[1:-1] if len(ids) >= _FEWEST_INNER_TOKENS + 2 else ids
            if sought and np.array(sought, f"<u{cache.token_bytes}").tobytes() in tokens:
                return True
        return False

    @cached_property
    def _files(self) -> set[Path]:
        return {Path(file.name).resolve() for cache in self.caches for file in cache.manifest.train_files}

    @cached_property
    def _places(self) -> set[Path]:
        return {Path(source).resolve() for source in self.sources}

    @cached_property
    def _tokens(self) -> list[bytes]:
        try:
            return [
                cache.first_tokens(_SEARCHED_TOKENS // len(self.caches)).tobytes() for cache in self.caches
            ]
        except OvernightError:  # Scoring needs no cache, so a damaged one must not stop it.
            return [b""] * len(self.caches)


def _passage(text: str) -> str:
    """Return the middle of the longest line."""
    line = max(text.splitlines(), key=len).strip().encode(errors="replace").decode()
    start = max(0, (len(line) - _PASSAGE_CHARACTERS) // 2)
    return line[start : start + _PASSAGE_CHARACTERS]
