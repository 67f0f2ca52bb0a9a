"""The rule for characters that a `char` model lacks: it does not read them, and pays 8 bits for each byte."""

import math
from collections import Counter

from overnight.data.tokenizer import Tokenizer
from overnight.units import format_amount


class Lacking:
    """Counts the characters that it takes out."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._alphabet = tokenizer.alphabet
        self.counts = Counter[str]()

    def split(self, text: str) -> tuple[str, str]:
        """The characters that the model has, and those that it lacks."""
        if self._alphabet is None or self._alphabet.issuperset(text):
            return text, ""
        lacked = "".join(each for each in text if each not in self._alphabet)
        self.counts.update(lacked)
        return text.translate(dict.fromkeys(map(ord, set(lacked)))), lacked

    def notes(self) -> list[str]:
        if not self.counts:
            return []
        commonest = ", ".join(repr(each) for each, _ in self.counts.most_common(5))
        return [
            f"It skips {format_amount(self.counts.total(), 'character')}, such as {commonest}, that its"
            " alphabet lacks. Where one is scored, it pays 8 bits for each of its bytes."
        ]


def price(lacked: str) -> float:
    """In nats."""
    return len(lacked.encode()) * math.log(256)
