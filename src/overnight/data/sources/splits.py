"""A data set's own splits, known by the names of its files and folders."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from overnight.config import DataSettings
from overnight.data.formats.kinds import MARKDOWN, TABLES, is_compressed, kind_of, suffix_of
from overnight.data.formats.splits import SPLIT, TEST, TRAIN
from overnight.data.sources.source import Source, SourceFile
from overnight.units import format_amount

# Of the splits that are held out, the one with the lowest number validates.
_OTHER = TEST + 1
_SHARD = re.compile(r"[\da-f]{8,}|\d+|(?<![a-z])(of|part|shard)(?![a-z])|[\W_]")
_CARD = re.compile(r"(readme|licen[sc]e|dataset_infos?|metadata)(\.\w+)?", re.I)


class Splits(NamedTuple):
    train: list[SourceFile]
    """Files that are in no split are among these."""
    held_out: list[SourceFile]
    unused: list[SourceFile]


class _Member(NamedTuple):
    file: SourceFile
    split: int
    rest: (
        str  # What follows the split's name, less any shard's number: the `sft` of `test_sft-00001.parquet`.
    )


def validates_on_own_split(settings: DataSettings) -> bool:
    """`--valid` names other text, and a share in `data.valid_size` is one of the training text."""
    return not (settings.valid or settings.valid_size == 0 or isinstance(settings.valid_size, str))


def note_on_split(source: Source, settings: DataSettings) -> str:
    first, *others = source.held_out
    named = first.name + (f" and {format_amount(len(others), 'more file')}" if others else "")
    use = "It validates" if validates_on_own_split(settings) else "It is left out"
    return f"The data set holds out {named}. {use}, and is not trained on."


def splits_of(files: list[SourceFile], folder: Path | str) -> Splits:
    """Find the names below `folder` that differ only in their split, such as `wiki.train.txt` and `wiki.test.txt`."""
    start = len(str(folder).rstrip(os.sep)) + 1
    if not any("train" in file.name[start:].lower() for file in files):
        return Splits(files, [], [])
    groups: dict[tuple[str, bool], list[_Member]] = {}
    for file in files:
        for prefix, member in _memberships(file, file.name[start:].lower().replace(os.sep, "/")):
            groups.setdefault((prefix, kind_of(file.name) in TABLES), []).append(member)
    train, held_out, unused = set[SourceFile](), set[SourceFile](), set[SourceFile]()
    for (_, are_tables), members in groups.items():
        rests = {each.rest for each in members if each.split == TRAIN}
        others = [
            each
            for each in members
            if each.split != TRAIN and (each.rest in rests or (are_tables and "" in rests))
        ]
        if others:
            best = min(each.split for each in others)
            train.update(each.file for each in members if each.split == TRAIN)
            for each in others:
                (held_out if each.split == best else unused).add(each.file)
    unused -= held_out
    rest = sum(
        file.size
        for file in files
        if not (file in train or file in held_out or file in unused or _is_card(file))
    )
    if sum(file.size for file in train | held_out) <= rest:
        # It cannot stand for the other text. And but for tables, such names are then most likely chance.
        held_out, unused = set(), {file for file in held_out | unused if kind_of(file.name) in TABLES}
    return Splits(
        [file for file in files if file not in held_out and file not in unused],
        [file for file in files if file in held_out and file.size],
        [file for file in files if file in unused],
    )


def _is_card(file: SourceFile) -> bool:
    return bool(_CARD.fullmatch(Path(file.name).name))


def _memberships(file: SourceFile, name: str) -> Iterator[tuple[str, _Member]]:
    """Yield what precedes each split's name in a path. `test.py` and `training.md` are no splits."""
    kind, suffix = kind_of(name), suffix_of(name)
    is_data = kind != "source" and not file.extractor
    if not (is_data or file.extractor or suffix in MARKDOWN):
        return
    folders, slash, base = name.rpartition("/")
    stem = base.rsplit(".", 1 + is_compressed(base))[0] if kind else base
    path = folders + slash + stem if is_data else folders
    found = list(SPLIT.finditer(path))
    for word in found:
        rest = _SHARD.sub("", path[word.end() :].partition("/")[0])
        yield path[: word.start()], _Member(file, word.lastindex or _OTHER, rest)
    # `datasets` saves each split in a folder of its own, under any name.
    if kind == "arrow" and folders and not SPLIT.search(folders.rpartition("/")[2] + slash + stem):
        yield "".join(folders.rpartition("/")[:2]), _Member(file, _OTHER, "")
