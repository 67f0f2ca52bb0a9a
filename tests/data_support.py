"""Short ways to read and prepare text in this process."""

import io
import json
import random
import string

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tokenizers
from support import Recorder

from overnight.config import DataSettings
from overnight.data.cache.prepare import prepare_cache
from overnight.data.sources.corpus import read_documents, resolve_corpus
from overnight.data.tokenizer import Tokenizer
from overnight.data.tokenizer.splits import QWEN2_SPLIT
from overnight.errors import OvernightError


def read(*sources, reporter=None, **settings):
    reporter = reporter or Recorder()
    return list(read_documents(resolve_corpus(DataSettings(sources=sources, **settings), reporter), reporter))


def prepare(*sources, tokens=None, unseen_tokens=0, out=None, verify=False, reporter=None, **settings):
    reporter, settings = (
        reporter or Recorder(),
        DataSettings(sources=sources, **{"vocab_size": 320} | settings),
    )
    corpus = resolve_corpus(settings, reporter)
    return prepare_cache(
        corpus,
        settings,
        tokens=tokens,
        unseen_tokens=unseen_tokens,
        out=out,
        verify=verify,
        reporter=reporter,
    )


def essays(count, seed=0, words=200):
    draw = random.Random(seed)
    vocabulary = ["".join(draw.choices(string.ascii_lowercase, k=draw.randint(2, 9))) for _ in range(500)]
    return [" ".join(draw.choices(vocabulary, k=words)) + "." for _ in range(count)]


def refusal(function, *arguments, **options):
    with pytest.raises(OvernightError) as caught:
        function(*arguments, **options)
    return str(caught.value)


def token_stream(cache):
    return np.concatenate(
        [np.fromfile(cache.path / shard.name, cache.manifest.dtype) for shard in cache.manifest.shards]
    )


def training_documents(cache):
    ids = token_stream(cache)
    ends = np.flatnonzero(ids == cache.tokenizer.eot_id)
    return [cache.tokenizer.decode(part[:-1]) for part in np.split(ids, ends + 1)[:-1]]


def contents(cache):
    return {path.name: path.read_bytes() for path in cache.path.iterdir() if path.name != "manifest.json"}


def parquet(columns, **options):
    buffer = io.BytesIO()
    pq.write_table(pa.table(columns), buffer, **options)
    return buffer.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def with_qwens_steps(tokenizer):
    """Qwen normalises, splits off every digit, and has added tokens that are not special."""
    layout = json.loads(tokenizer.to_json())
    layout["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] = QWEN2_SPLIT
    backend = tokenizers.Tokenizer.from_str(json.dumps(layout | {"normalizer": {"type": "NFC"}}))
    backend.add_tokens([tokenizers.AddedToken("<think>", normalized=False)])
    return Tokenizer(backend, tokenizer.eot_id)
