"""Learning a byte-level BPE: 256 bytes, the merges, padding and end-of-text."""

from collections.abc import Iterable
from itertools import pairwise

import tokenizers
from tokenizers import pre_tokenizers

from overnight.data.tokenizer import END_OF_TEXT, PADDING, SPLIT_PATTERN, Tokenizer

SMALLEST_VOCABULARY = 256 + 2
# A long run of one character would otherwise become tokens as long as itself.
_LONGEST_TOKEN = 128
_SPARE_MERGES = 64
_LOCAL_BYTES_A_TOKEN = 1000
_NEVER = 2**32
# The same split. In one group, the branches without look-ahead are matched in a single fast pass.
_GROUPED_SPLIT = "(?:" + SPLIT_PATTERN.replace(r"|\s+(?!", r")|\s+(?!")

# Byte-level tokenizers spell each byte as a printable character.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_SPELLING = {byte: 256 + index for index, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))}


def sample_bytes(vocab_size: int, streamed: bool = False) -> int:
    """How much text the merges are learned from. The rarest token's share falls as the vocabulary grows.

    Passages from all over the local files stand for them better than its start does for a stream.
    """
    size = max(int(256_000_000 * min(vocab_size / 32_768, 1) ** 2.5), 2_000_000)
    return size if streamed else min(size, max(_LOCAL_BYTES_A_TOKEN * vocab_size, 2_000_000))


def learn_bpe(texts: Iterable[str], vocab_size: int) -> Tokenizer:
    """The result has fewer than `vocab_size` tokens if the text runs out of pairs to merge."""
    import rustbpe

    learner = rustbpe.Tokenizer()
    learner.train_from_iterator(
        iter(texts), vocab_size + _SPARE_MERGES, buffer_size=2048, pattern=_GROUPED_SPLIT
    )
    ranked = [bytes(token) for token, _ in learner.get_mergeable_ranks() if len(token) <= _LONGEST_TOKEN]
    spelled = [token.decode("latin-1").translate(_SPELLING) for token in ranked[: vocab_size - 2]]
    vocabulary, merges = _recover_merges(spelled)

    backend = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges))
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(tokenizers.Regex(SPLIT_PATTERN), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    backend.decoder = tokenizers.decoders.ByteLevel()
    backend.add_special_tokens([PADDING, END_OF_TEXT])
    return Tokenizer(backend, backend.token_to_id(END_OF_TEXT))


def _recover_merges(ranked: list[str]) -> tuple[dict[str, int], list[tuple[str, str]]]:
    """rustbpe gives tokens by rank. The earlier merges cut each into two parts: those are its merge."""
    vocabulary = {token: rank for rank, token in enumerate(ranked[:256])}
    merges: dict[tuple[str, str], int] = {}
    for token in ranked[256:]:
        parts = list(token)
        while len(parts) > 2:
            ranks = [merges.get(pair, _NEVER) for pair in pairwise(parts)]
            first = ranks.index(min(ranks))
            parts[first : first + 2] = [parts[first] + parts[first + 1]]
        merges[parts[0], parts[1]] = vocabulary[token] = len(vocabulary)
    return vocabulary, list(merges)
