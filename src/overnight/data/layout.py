"""The names and sizes of a token cache's files, which sources and plans need before a cache exists."""

import math
from pathlib import Path

SHARD_TOKENS = 33_554_432
GROUP_SHARDS = 2
MANIFEST, TOKENIZER, VALIDATION = "manifest.json", "tokenizer.json", "held-out.jsonl"
MIXTURE = "mixture.json"
# A cache of conversations keeps two flags above each id. So a row of plain text is one with no flag set.
NOT_LEARNED, STARTS_CONVERSATION = 1 << 31, 1 << 30
ID_BITS = STARTS_CONVERSATION - 1
# The last sequences of a group end a little way into the next.
_LOOK_AHEAD = 1 << 18
_LOCAL_BYTES_PER_TOKEN = 1000


def is_cache(path: str | Path) -> bool:
    folder = Path(path)
    try:
        return (folder / MANIFEST).is_file() and (
            (folder / VALIDATION).exists() or any(folder.glob("train-*.bin"))
        )
    except OSError:
        return False


def is_mixture(path: str | Path) -> bool:
    """Tell whether `prepare --weights` made this folder. A folder of text may have a file of that name too."""
    try:
        with Path(path, MIXTURE).open("rb") as file:
            return b'"caches": [' in file.read(40)
    except (OSError, ValueError):
        return False


def capacity_for(tokens: int, unseen_tokens: int, shard_tokens: int) -> int:
    group = GROUP_SHARDS * shard_tokens
    return (math.ceil(tokens / group) + math.ceil(unseen_tokens / group)) * group + min(
        shard_tokens, _LOOK_AHEAD
    )


def merge_sample_bytes(vocab_size: int, streamed: bool = False) -> int:
    """Return how much text the merges are learned from. The rarest token's share falls as the vocabulary grows.

    Passages from all over the local files stand for them better than its start does for a stream.
    """
    size = max(int(256_000_000 * min(vocab_size / 32_768, 1) ** 2.5), 2_000_000)
    return size if streamed else min(size, max(_LOCAL_BYTES_PER_TOKEN * vocab_size, 2_000_000))
