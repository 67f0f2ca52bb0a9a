"""`prepare`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from overnight.api.options import Sources, settings_from
from overnight.api.unused import warn_of_unused
from overnight.data.cache import TokenCache, check_settings, is_cache
from overnight.data.cache.contents import with_shares
from overnight.errors import OvernightError
from overnight.planning import resolve
from overnight.planning.sizes import vocabulary_for_text
from overnight.planning.speed import Machine
from overnight.reporter import Reporter
from overnight.setup.dataset import Dataset, refuse_short_cache

_TOKENS_PER_PARAMETER = 20


@dataclass(frozen=True)
class PrepareResult:
    cache: str
    vocab_size: int
    documents: int
    train_tokens: int
    valid_tokens: int
    bytes_per_token: float
    contents: list[dict[str, Any]]
    """For each `kind` of file, its `documents`, `tokens` and `share` of the tokens."""

    @classmethod
    def of(cls, cache: TokenCache) -> "PrepareResult":
        counts = cache.vocab_size, cache.documents, cache.train_tokens, cache.valid_tokens
        return cls(str(cache.path), *counts, cache.bytes_per_token, with_shares(cache.manifest.contents))


def prepare(
    sources: Sources | None = None,
    *,
    out: str | Path | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    reporter: Reporter | None = None,
    **options: Any,
) -> PrepareResult:
    """Build a token cache, or verify one that exists. `options` and `settings` are as for `train`."""
    reporter, out = reporter or Reporter(), None if out is None else Path(out).expanduser()
    asked = settings_from(sources, config, settings, options)
    if asked.budget.given and asked.budget.tokens is None:
        raise OvernightError(
            "A cache is sized in tokens, not in time, steps or epochs.", "Give --tokens instead."
        )
    sized = asked.model.layers and asked.model.width
    if options.get("recipe") and not sized:
        raise OvernightError(
            "--recipe only helps to size a cache for a model, and none was given.",
            "Leave it out, or name the model with --config.",
        )
    warn_of_unused("prepare for a model" if sized else "prepare", settings, reporter)
    dataset = Dataset(asked.data, reporter)
    dataset.warn_of_skipped_files()
    if dataset.prepared:
        if out is not None and out.absolute() != dataset.prepared.path:
            raise OvernightError(
                f"{dataset.prepared.path} is a cache already.", "Leave out --out to verify it."
            )
        refuse_short_cache(dataset.prepared, asked, asked.budget.tokens or 0)
        dataset.prepared.verify(reporter)
        return PrepareResult.of(dataset.prepared)
    if out is not None and is_cache(out):
        check_settings(TokenCache.open(out), dataset.absolute)
    text, tokens, unseen = dataset.text(), asked.budget.tokens, asked.analysis.tokens
    if sized:
        ratio = None if tokens else asked.training.tokens_per_parameter or _TOKENS_PER_PARAMETER
        choice = resolve(
            asked.replace(training=asked.training.replace(tokens_per_parameter=ratio)), text, Machine()
        )
        tokens, unseen = tokens or choice.tokens, choice.config.analysis.tokens
    elif unseen is None:
        unseen = (tokens or 0) // (2 * _TOKENS_PER_PARAMETER)
    # The vocabulary must not follow from --tokens here, or a smaller cache would be no prefix of a larger one.
    vocab_size = vocabulary_for_text(asked, text)
    dataset.refuse_unread_sources(asked, tokens)
    cache = dataset.cache(vocab_size, tokens, unseen or 0, out, verify=True)
    cache.warn_of_spelled_special(reporter)
    return PrepareResult.of(cache)
