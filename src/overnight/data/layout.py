"""The names and sizes of a token cache's files, which sources and plans need before a cache exists."""

import math
from pathlib import Path

SHARD_TOKENS = 33_554_432
GROUP_SHARDS = 2
MANIFEST, TOKENIZER, VALIDATION = "manifest.json", "tokenizer.json", "held-out.jsonl"
# The last sequences of a group end a little way into the next.
_LOOK_AHEAD = 1 << 18


def is_cache(path: str | Path) -> bool:
    folder = Path(path)
    try:
        return (folder / MANIFEST).is_file() and (
            (folder / VALIDATION).exists() or any(folder.glob("train-*.bin"))
        )
    except OSError:
        return False


def capacity_for(tokens: int, unseen_tokens: int, shard_tokens: int) -> int:
    group = GROUP_SHARDS * shard_tokens
    return (math.ceil(tokens / group) + math.ceil(unseen_tokens / group)) * group + min(
        shard_tokens, _LOOK_AHEAD
    )
