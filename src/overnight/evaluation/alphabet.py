"""A `char` model skips the characters that its alphabet lacks, and is charged 8 bits for each of their bytes."""

import math
from collections import Counter

from overnight.data.tokenizer import Tokenizer
from overnight.units import format_amount


class MissingCharacters:
    """This removes from texts the characters that a tokenizer lacks, and counts them."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._alphabet = tokenizer.alphabet
        self.counts = Counter[str]()

    def split(self, text: str) -> tuple[str, str]:
        """Return the characters that the model has, and those that it lacks."""
        if self._alphabet is None or self._alphabet.issuperset(text):
            return text, ""
        unknown = "".join(each for each in text if each not in self._alphabet)
        self.counts.update(unknown)
        return text.translate(dict.fromkeys(map(ord, set(unknown)))), unknown

    def notes(self) -> list[str]:
        if not self.counts:
            return []
        commonest = ", ".join(repr(each) for each, _ in self.counts.most_common(5))
        return [
            f"It skips {format_amount(self.counts.total(), 'character')}, such as {commonest}, that its"
            " alphabet lacks. Where one is scored, it pays 8 bits for each of its bytes."
        ]


def penalty_nats(unknown: str) -> float:
    """Return the loss charged for missing characters: a uniform guess at each byte."""
    return len(unknown.encode()) * math.log(256)
