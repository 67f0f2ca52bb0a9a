"""`inspect`: what a cache, or a run's tokenizer, makes of text."""

import dataclasses
import heapq
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

from overnight.api.data import PrepareResult
from overnight.api.options import command, listed
from overnight.config import DataSettings
from overnight.config.requests import InspectRequest
from overnight.data.cache import TokenCache, is_cache
from overnight.data.cache.document_types import document_type
from overnight.data.cache.mixture import read_mixture
from overnight.data.documents import first_bytes
from overnight.data.layout import is_mixture
from overnight.data.loader.mixing import WeightedCache
from overnight.data.sources.corpus import read_documents, resolve_corpus
from overnight.data.tokenizer import Tokenizer, spelled_special_warning
from overnight.data.tokenizer.pieces import labels, merges
from overnight.errors import OvernightError
from overnight.models.stored import read_run_tokenizer
from overnight.reporter import Reporter
from overnight.run import Run
from overnight.setup.recovery import find_cache
from overnight.training.datasets import dataset_class
from overnight.units import format_bytes

_MERGES, _LONGEST = 10, 10
_COMPARED_BYTES = 2_000_000


@command(InspectRequest)
def inspect(request: InspectRequest) -> dict[str, Any]:
    path, encode, compare, text = request.path, request.encode, request.compare, request.text
    if (request.encoding or request.text_field) and not text:
        raise OvernightError("--encoding and --text-field are about --text.", "Give it, or leave them out.")
    if request.parse_special and encode is None:
        raise OvernightError("--parse-special is about --encode.", "Give it, or leave that out.")
    reporter = request.reporter
    tokenizer, caches, weights = _open(folder := Path(path).expanduser())
    if encode is not None:
        if compare or text:
            raise OvernightError("--encode does not go with --compare or --text.", "Give one or the other.")
        tokenizer.parse_special |= request.parse_special
        ids = tokenizer.encode(encode)
        if spelled := tokenizer.spelled_special(encode.encode()):
            reporter.warn(spelled_special_warning("The text", spelled))
        return {"ids": ids, "pieces": _pieces(tokenizer, ids), "labels": labels(tokenizer, ids)}
    if compare or text:
        source = DataSettings(
            sources=[str(text)], encoding=request.encoding or "utf-8", text_field=request.text_field
        )
        documents = _documents_to_compare(caches, source if text else None, reporter)
        tokenizers = {str(path): tokenizer} | {name: _other_tokenizer(name) for name in listed(compare)}
        return {"comparison": [_measure(name, each, documents) for name, each in tokenizers.items()]}
    facts: dict[str, Any] = {"tokenizer": tokenizer.kind, "vocab_size": tokenizer.vocab_size}
    if caches:
        prepared = PrepareResult.of(folder.absolute() if weights else caches[0].path, caches, weights)
        notes = [note for cache in caches for note in cache.manifest.notes]
        facts |= dataclasses.asdict(prepared) | {"notes": notes}
        shares = [each["share"] for each in prepared.sources]
        facts |= dataset_class(caches[0].settings).preview(list(map(WeightedCache, caches, shares, shares)))
    if Run.is_run(folder):
        settings = Run.open(folder).current.settings
        if (tokens := settings.training.batch_tokens) and (context := settings.model.context):
            facts["step_shape"] = [tokens // context, context]
    return facts | _vocabulary(tokenizer)


def _open(path: Path) -> tuple[Tokenizer, list[TokenCache], list[float] | None]:
    """A run's caches may be gone, on another machine, or prepared anew from other text."""
    if is_cache(path) or is_mixture(path):
        paths, weights = read_mixture(path) if is_mixture(path) else ([str(path)], None)
        caches = list(map(TokenCache.open, paths))
        return caches[0].tokenizer, caches, weights
    if not Run.is_run(path):
        raise OvernightError(f"{path} is neither a cache nor a run.", "Make one with `prepare` or `train`.")
    run = Run.open(path).current
    if run.plan is None:
        raise OvernightError(
            f"{path} has no tokenizer yet.", f"Let it train, or use: {run.command('resume')}"
        )
    tokenizer, data = read_run_tokenizer(run), run.settings.data
    tokenizer.parse_special = data.parse_special
    caches = list(filter(None, map(find_cache, run.own_texts)))
    return tokenizer, caches if len(caches) == len(run.own_texts) else [], data.weights


def _other_tokenizer(name: str) -> Tokenizer:
    if name in ("bpe", "char") and not Path(name).exists():
        raise OvernightError(
            f"--compare takes a tokenizer that exists, and {name} is a way to make one.",
            f"Run `overnight prepare --tokenizer {name}` on the text, and compare with that cache.",
        )
    return Tokenizer.named(name)


def _pieces(tokenizer: Tokenizer, ids: Iterable[int]) -> list[str]:
    return [tokenizer.decode([token]) for token in ids]


def _vocabulary(tokenizer: Tokenizer) -> dict[str, Any]:
    pieces = _pieces(tokenizer, range(tokenizer.vocab_size))
    special = tokenizer.backend.get_added_tokens_decoder()
    lengths = {
        token: len(piece.strip("\ufffd")) for token, piece in enumerate(pieces) if token not in special
    }
    longest = [
        each for each in heapq.nlargest(_LONGEST, lengths, key=lengths.__getitem__) if lengths[each] > 1
    ]
    return {
        "vocabulary": pieces,
        "merges": [
            {"ids": list(ids), "labels": labels(tokenizer, ids)} for ids in islice(merges(tokenizer), _MERGES)
        ],
        "longest_tokens": {"ids": longest, "labels": labels(tokenizer, longest)},
    }


def _documents_to_compare(
    caches: list[TokenCache], text: DataSettings | None, reporter: Reporter
) -> list[str]:
    if text is not None:
        corpus = resolve_corpus(text, reporter)
        said = document_type(corpus.absolute).said
        documents = (said(document.encode()).decode() for document in read_documents(corpus, reporter))
    elif caches:
        if not any(cache.valid_tokens for cache in caches):
            raise OvernightError(
                f"The cache {caches[0].path} has no validation text.", "Name a text with --text."
            )
        size = _COMPARED_BYTES // len(caches)
        documents = (each for cache in caches for each in first_bytes(cache.validation_documents(), size))
    else:
        raise OvernightError(
            "This run's cache is gone or changed, and its validation text with it.",
            "Name a text with --text.",
        )
    first = list(first_bytes(documents, _COMPARED_BYTES))
    # The cut falls between two characters, up to three bytes before the limit.
    if sum(len(document.encode()) for document in first) >= _COMPARED_BYTES - 3:
        reporter.info(f"Comparing on the first {format_bytes(_COMPARED_BYTES)} of the text.")
    return first


def _measure(name: str, tokenizer: Tokenizer, documents: list[str]) -> dict[str, Any]:
    tokens = sum(len(tokenizer.encode(document)) for document in documents)
    return {
        "tokenizer": name,
        "vocab_size": tokenizer.vocab_size,
        "tokens": tokens,
        "characters_per_token": sum(map(len, documents)) / tokens,
    }
