"""The names of a data set's splits, and the splits that one JSON object holds."""

import re
from collections.abc import Iterator
from typing import Any

# These are the pattern's groups, in order.
TRAIN, VALIDATION, TEST = 1, 2, 3
SPLIT = re.compile(
    r"(?<![a-z])(?:(train(?:ing)?)|(val(?:id|idate|idation)?|dev|eval(?:uation)?)|(test(?:ing)?|h[eo]ld[-_]?out))"
    r"(?:set|data)?(?![a-z])"
)


def remove_held_out(value: Any) -> list[str]:
    """Take the other splits out of `{"train": [...], "test": [...]}`, also in a wrapper, and return their keys."""
    if not isinstance(value, dict):
        return []
    parts = {key: each for key, each in value.items() if each and isinstance(each, list | dict)}
    splits = {key: found.lastindex for key in parts if (found := SPLIT.search(key.lower()))}
    trained = {shape for key, split in splits.items() if split == TRAIN for shape in _shapes(parts[key])}
    alike = [key for key, each in parts.items() if trained and not trained.isdisjoint(_shapes(each))]
    # Beside "billing", "training" and "testing" are topics.
    held_out = [key for key in alike if splits[key] != TRAIN] if splits.keys() >= set(alike) else []
    for key in held_out:
        del value[key], parts[key]
    return held_out + [key for each in parts.values() for key in remove_held_out(each)]


def _shapes(part: list[Any] | dict[str, Any]) -> Iterator[Any]:
    """Yield what two tables of one kind share: the names of their columns, or else the type of their rows."""
    if isinstance(part, dict):
        yield from ("0" if key.isdecimal() else key for key in part)
    else:
        yield from part[0] if isinstance(part[0], dict) else [type(part[0])]
