"""Learning a byte-level BPE: 256 bytes, the merges, ChatML's markers, padding and end-of-text."""

import marshal
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

import tokenizers
from tokenizers import pre_tokenizers

from overnight.data.tokenizer import END_OF_TEXT, PADDING, Tokenizer
from overnight.data.tokenizer.chat import TURN_END, TURN_START
from overnight.data.tokenizer.splits import SPELLING, split_for
from overnight.errors import OvernightError

SMALLEST_VOCABULARY = 256 + 2
# A long run of one character would otherwise become tokens as long as itself.
_LONGEST_TOKEN = 128
_SPARE_MERGES = 64
_NEVER = 2**32
_LONG_WORD = re.compile(r"([^\W\d_]{50,}|[A-Z]{25,}|[a-z]{25,}|[^\w\s]{128,}|_{128,}|\s{128,})")
_FEWEST_LONG_WORD_BYTES = 250_000


def learn_bpe(passages: Iterable[bytes], vocab_size: int) -> Tokenizer:
    """Learn from UTF-8. The result has fewer than `vocab_size` tokens if that runs out of pairs to merge."""
    texts = list(passages)
    split = split_for(texts)
    learned = _ranked_tokens(list(_with_short_words(texts)), split, vocab_size + _SPARE_MERGES)
    ranked = [token for token in learned if len(token) <= _LONGEST_TOKEN]
    special = [TURN_START, TURN_END, PADDING, END_OF_TEXT]
    if vocab_size < 256 + len(special):
        special = special[2:]
    spelled = [token.decode("latin-1").translate(SPELLING) for token in ranked[: vocab_size - len(special)]]
    vocabulary, merges = _recover_merges(spelled)

    backend = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges))
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(tokenizers.Regex(split), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    backend.decoder = tokenizers.decoders.ByteLevel()
    backend.add_special_tokens(special)
    return Tokenizer(backend, backend.token_to_id(END_OF_TEXT))


def _with_short_words(texts: list[bytes]) -> Iterator[bytes]:
    """Cut up the words that are far longer than any language's, such as DNA, and keep only so many of them.

    Every merge rewrites the whole of each word that has its pair, and such words are all different.
    """
    allowance = max(sum(map(len, texts)) // 64, _FEWEST_LONG_WORD_BYTES)
    for text in texts:
        # Looking for a few spaces is much quicker than the pattern.
        if all(text.find(b" ", at, at + 64) >= 0 for at in range(0, len(text) - 64, 256)):
            yield text
            continue
        parts = _LONG_WORD.split(text.decode(errors="ignore"))
        yield from (part.encode() for part in parts[::2])
        for word in parts[1::2]:
            for start in range(0, min(len(word), allowance), _LONGEST_TOKEN):
                piece = word[start : start + _LONGEST_TOKEN].encode()
                allowance -= len(piece)
                yield piece


def _ranked_tokens(texts: list[bytes], split: str, vocab_size: int) -> list[bytes]:
    # In one group, the branches without look-ahead are matched in a single fast pass.
    grouped = "(?:" + split.replace(r"|\s+(?!", r")|\s+(?!")
    done = subprocess.run(
        [sys.executable, "-P", Path(__file__).with_name("merge_learner.py")],
        input=marshal.dumps((grouped, vocab_size, texts)),
        capture_output=True,
        start_new_session=True,  # The terminal's signals are for this process, which ends the other.
    )
    if done.returncode:
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise OvernightError(
            f"Learning the tokenizer failed: {last_line or f'its process ended with status {done.returncode}'}.",
            "If memory ran out, a smaller data.vocab_size needs less.",
        )
    return marshal.loads(done.stdout)


def _recover_merges(ranked: list[str]) -> tuple[dict[str, int], list[tuple[str, str]]]:
    """Derive the merges from rustbpe's ranked tokens: the earlier merges cut each into its two parts."""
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
