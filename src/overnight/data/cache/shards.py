"""From encoded documents to the shuffled stream of tokens, cut into shards."""

import hashlib
import math
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np

from overnight.data.cache import StoredFile
from overnight.data.cache.spool import Reference, Spool

SHUFFLE_DOCUMENTS = 100_000
_SHUFFLE_SEED = 42
_WRITE_BYTES = 1 << 22


def shuffled(documents: Iterable[Reference]) -> Iterator[Reference]:
    # Of all its methods, Python promises only `random` to stay the same from version to version.
    draw = random.Random(_SHUFFLE_SEED).random
    documents = iter(documents)
    buffer = list(islice(documents, SHUFFLE_DOCUMENTS))
    for document in documents:
        slot = int(draw() * len(buffer))
        yield buffer[slot]
        buffer[slot] = document
    while buffer:
        slot = int(draw() * len(buffer))
        yield buffer[slot]
        buffer[slot] = buffer[-1]
        buffer.pop()


@dataclass
class Written:
    shards: list[StoredFile] = field(default_factory=list)
    documents: int = 0
    tokens: int = 0
    text_bytes: int = 0
    whole: bool = True


def write_shards(
    documents: Iterable[Reference],
    spool: Spool,
    folder: Path,
    *,
    dtype: np.dtype,
    eot_id: int | None,
    shard_tokens: int,
    capacity: int | None,
) -> Written:
    """Write each document, followed by end-of-text. `capacity` only cuts the stream."""
    written, shard_bytes = Written(), shard_tokens * dtype.itemsize
    end = np.array([] if eot_id is None else [eot_id], dtype).tobytes()

    def blocks() -> Iterator[bytearray]:
        block = bytearray()
        for start, count, size in documents:
            room = (capacity or math.inf) - written.tokens
            if room <= 0:
                written.whole = False
                break
            taken = int(min(count, room))
            for ids in spool.read(start, taken):
                block += ids
                if len(block) >= _WRITE_BYTES:
                    yield block
                    block = bytearray()
            ending = end if taken < room else b""
            block += ending
            written.documents += 1
            written.tokens += taken + bool(ending)
            written.text_bytes += size * taken // count
            written.whole = taken == count and ending == end
        yield block

    stream, pending = blocks(), memoryview(b"")
    while pending := pending or memoryview(next(stream, b"")):
        name, digest, size = f"train-{len(written.shards):05}.bin", hashlib.sha256(), 0
        with (folder / name).open("wb") as file:
            while size < shard_bytes and (pending := pending or memoryview(next(stream, b""))):
                part, pending = pending[: shard_bytes - size], pending[shard_bytes - size :]
                digest.update(part)
                size += file.write(part)
        written.shards.append(StoredFile(name=name, size=size, sha256=digest.hexdigest()))
    return written
