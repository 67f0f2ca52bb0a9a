"""A tokenizer's tokens as people can read them."""

import json
from collections.abc import Iterable, Iterator

from overnight.data.tokenizer import Tokenizer
from overnight.data.tokenizer.splits import SPELLED_BYTES


def labels(tokenizer: Tokenizer, ids: Iterable[int]) -> list[str]:
    """Return each token's text, with a byte such as <0xE4> where it holds only a part of a character."""
    backend, added = tokenizer.backend, tokenizer.backend.get_added_tokens_decoder()
    is_byte_level = type(backend.decoder).__name__ == "ByteLevel"

    def label(number: int) -> str:
        token = backend.id_to_token(number) or ""
        if not is_byte_level or number in added:
            return token
        text = token.translate(SPELLED_BYTES).encode("latin-1", "replace").decode(errors="surrogateescape")
        return "".join(f"<0x{ord(each) & 0xFF:X}>" if "\udc80" <= each <= "\udcff" else each for each in text)

    return list(map(label, ids))


def merges(tokenizer: Tokenizer) -> Iterator[tuple[int, int, int]]:
    """Yield the two ids that each merge joins and the id that it makes, in the order of learning."""
    model = json.loads(tokenizer.backend.to_str())["model"]
    vocabulary, prefix = model["vocab"], model.get("continuing_subword_prefix") or ""
    for left, right in model.get("merges", []):
        yield vocabulary[left], vocabulary[right], vocabulary[left + right.removeprefix(prefix)]
