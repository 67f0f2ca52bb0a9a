"""How much of a validation text is also in the training text, judged by passages of about a line."""

from collections.abc import Iterator, Sequence

import numpy as np

from overnight.config.resolved import VALID_BYTES
from overnight.data.cache import TokenCache
from overnight.data.conversations import from_document
from overnight.data.documents import first_bytes
from overnight.data.layout import ID_BITS
from overnight.reporter import Reporter

# Text that merely shares a style seldom agrees for so long, and a draft with a few changes often does.
_PASSAGE_BYTES = 96
_WARNED_SHARE = 0.3
_MOST_TOKENS, _TOKENS_AT_ONCE = 2**28, 2**20
_FILTER_BITS = 22


def warn_of_leaks(caches: Sequence[TokenCache], tokens: int | None, reporter: Reporter) -> None:
    """Warn of each validation text that is largely among the first `tokens` of any of the caches."""
    distinct = {cache.manifest.held_out.sha256: cache for cache in caches if cache.manifest.valid_bytes}
    for cache, share in zip(
        distinct.values(), leaked_shares([*distinct.values()], caches, tokens), strict=True
    ):
        if share >= _WARNED_SHARE:
            whose = f" of {', '.join(cache.settings.sources)}" if len(distinct) > 1 else ""
            dedup = (
                ""
                if cache.settings.dedup
                else "Add --dedup, which drops documents that are nearly the same. "
            )
            reporter.warn(
                f"About {share:.0%} of the validation text{whose} is in the training text too, so its score will"
                f" look better than it is. {dedup}If only parts of documents repeat, give --valid other text."
            )


def leaked_shares(
    scored: Sequence[TokenCache], trained: Sequence[TokenCache], tokens: int | None
) -> list[float]:
    """Return the share of each scored text that lies in a passage of the training text.

    The validation text is hashed at every token, so the training text need be only at every half passage.
    """
    texts = [_validation_ids(cache, VALID_BYTES // len(scored)) for cache in scored]
    if not texts:
        return []
    ids, half = np.concatenate(texts), max(2, round(_PASSAGE_BYTES / 2 / scored[0].bytes_per_token))
    if len(ids) < 2 * half:
        return [0.0] * len(texts)
    factors = np.random.PCG64(0).random_raw(2 * half)
    passages = np.lib.stride_tricks.sliding_window_view(ids, 2 * half) @ factors
    shift, likely = np.uint64(64 - _FILTER_BITS), np.zeros(2**_FILTER_BITS, bool)
    likely[passages >> shift] = True
    distinct, places = np.unique(passages, return_inverse=True)
    found = np.zeros(len(distinct), bool)
    for cache in trained:
        for block in _blocks(cache, min(max(tokens or _MOST_TOKENS, cache.first_group_tokens), _MOST_TOKENS)):
            halves = block[: len(block) // half * half].reshape(-1, half)
            hashes = halves[:-1] @ factors[:half] + halves[1:] @ factors[half:]
            hashes = hashes[likely[hashes >> shift]]
            nearest = distinct.searchsorted(hashes).clip(max=len(distinct) - 1)
            found[nearest[distinct[nearest] == hashes]] = True
    covered = np.convolve(found[places], np.ones(2 * half)) > 0
    parts = np.split(covered, np.cumsum([len(text) for text in texts[:-1]]))
    return [part.sum() / max(1, len(part)) for part in parts]


def _validation_ids(cache: TokenCache, size: int) -> np.ndarray:
    documents = cache.validation_documents()
    if cache.settings.conversations:  # Only their answers are scored.
        turns = (turn for document in cache.stored_validation() for turn in from_document(document))
        documents = (turn["content"] for turn in turns if turn["role"] == "assistant")
    end = [] if cache.tokenizer.eot_id is None else [cache.tokenizer.eot_id]
    texts = list(first_bytes(documents, size))
    rows = cache.tokenizer.backend.encode_batch_fast(texts, add_special_tokens=False)
    return np.array([each for row in rows for each in row.ids + end], np.uint64)


def _blocks(cache: TokenCache, tokens: int) -> Iterator[np.ndarray]:
    for shard in cache.manifest.shards[: -(-tokens // cache.shard_tokens)]:
        with (cache.path / shard.name).open("rb") as file:
            while len(block := np.fromfile(file, f"<u{cache.token_bytes}", _TOKENS_AT_ONCE)):
                yield block.astype(np.uint64) & np.uint64(ID_BITS)
