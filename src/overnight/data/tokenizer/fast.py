"""gigatoken in the place of `tokenizers`, for the tokenizers and texts where the tests show equal ids."""

import json
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from tokenizers.pre_tokenizers import ByteLevel

from overnight.data.tokenizer.splits import SPELLED_BYTES, known_split

_SPLITS = ("dbrx", "qwen2", "qwen35", "gpt-2", "smollm")
# gigatoken never trims its cache of words, so each of its encoders is replaced after this much text.
_BYTES_PER_ENCODER = 256_000_000
_ASCII = bytes(range(128))
_TAG = re.compile(r"<[ -;=?-~]*>")  # Two of these cannot overlap.
_MATCHING = ("lstrip", "rstrip", "single_word", "normalized")


@dataclass(frozen=True)
class FastTokenizer:
    """A byte-level BPE tokenizer as gigatoken reads it. A text that it does not take is left to `tokenizers`."""

    definition: str
    missing_bytes: bytes
    normalizes: bool
    splits_digits: bool
    _idle: list[tuple[Any, int]] = field(default_factory=list)

    @classmethod
    def of(cls, layout: dict[str, Any], parse_special: bool = False) -> Self | None:
        """Translate a tokenizer.json. Without `parse_special`, a spelled-out special token stays text."""
        split, model, added = known_split(layout), layout["model"], layout["added_tokens"]
        if split not in _SPLITS or not _merges_in_order(model) or not _match_alike(added):
            return None
        vocab, first_free = model["vocab"], 1 + max([*model["vocab"].values(), *(t["id"] for t in added)])
        # gigatoken wants a token for every byte, and SmolLM2 lacks 21.
        missing = sorted(set(ByteLevel.alphabet()) - vocab.keys())
        changes: dict[str, Any] = {
            "model": model | {"vocab": vocab | {each: first_free + n for n, each in enumerate(missing)}},
            "added_tokens": [token for token in added if parse_special or not token["special"]],
            "post_processor": None,
        }
        if split == "smollm":  # gigatoken has no step for digits, but an added token splits a text as well.
            plain = dict.fromkeys((*_MATCHING, "special"), False)
            changes["added_tokens"] += [
                plain | {"id": changes["model"]["vocab"][digit], "content": digit} for digit in "0123456789"
            ]
            changes["pre_tokenizer"] = layout["pre_tokenizer"]["pretokenizers"][-1]
        missing_bytes = "".join(missing).translate(SPELLED_BYTES).encode("latin-1")
        return cls(json.dumps(layout | changes), missing_bytes, bool(layout["normalizer"]), split == "smollm")

    @contextmanager
    def encoder(self, text_bytes: int) -> Iterator[Any]:
        """Lend an encoder for so much text. No other thread has it meanwhile."""
        import gigatoken

        try:
            encoder, bytes_left = self._idle.pop()
        except IndexError:
            encoder, bytes_left = gigatoken.Tokenizer.from_json(self.definition), _BYTES_PER_ENCODER
        yield encoder
        if bytes_left > text_bytes:
            self._idle.append((encoder, bytes_left - text_bytes))

    def takes(self, text: bytes) -> bool:
        """Tell whether this UTF-8 gets the ids of `tokenizers`, and those spell its very bytes."""
        if self.missing_bytes and len(text.translate(None, self.missing_bytes)) < len(text):
            return False
        if not (self.normalizes or self.splits_digits) or text.isascii():
            return True
        if self.normalizes:
            return unicodedata.is_normalized("NFC", text.decode())
        # A character that Python does not know yet may be a digit too.
        kinds = set(map(unicodedata.category, set(text.translate(None, _ASCII).decode())))
        return kinds.isdisjoint(("Nd", "Nl", "No", "Cn"))


def _merges_in_order(model: dict[str, Any]) -> bool:
    """gigatoken ranks a merge by the id of its token."""
    return bool((np.diff([model["vocab"][left + right] for left, right in model["merges"]]) > 0).all())


def _match_alike(added: list[dict[str, Any]]) -> bool:
    """In `tokenizers`, a special token that stays text hides any other added token that overlaps it."""
    others = [token for token in added if not token["special"]]
    if any(token["lstrip"] or token["rstrip"] or token["single_word"] for token in others):
        return False
    return not others or all(_TAG.fullmatch(token["content"]) for token in added)
