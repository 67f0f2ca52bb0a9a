"""The components of a run's mixture, each with its own token cache: its weighted sources, then any replayed text."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

from overnight.config import Budget, DataSettings, Settings
from overnight.data.cache import is_cache
from overnight.data.cache.mixture import read_mixture
from overnight.data.layout import is_mixture
from overnight.errors import OvernightError
from overnight.files import escaped
from overnight.planning.budgets import tokens_needed
from overnight.planning.constants import EPOCHS_AS_GOOD_AS_FRESH
from overnight.run import Run, SourceResult
from overnight.units import format_amount, format_count, format_epochs

USUAL_REPLAY_SHARE = 0.05


@dataclass(frozen=True)
class Component:
    data: DataSettings
    share: float
    weight: float
    """The share of the text that is not replayed: 1 for pooled sources, and 0 for replayed text."""

    @property
    def name(self) -> str:
        return escaped(", ".join(self.data.sources))

    @property
    def is_weighted(self) -> bool:
        return 0 < self.weight < 1

    @property
    def is_prepared(self) -> bool:
        return any(map(_is_cache, self.data.sources))

    def with_data(self, **changes: Any) -> "Component":
        return Component(self.data.replace(**changes), self.share, self.weight)

    def tokens_needed(self, budget: Budget, tokens: int) -> int | None:
        """Return what the cache should hold for a run of `tokens`. None is all of its text."""
        needed = tokens_needed(budget, tokens)
        return None if needed is None and self.weight == 1 else self.share_of(needed or tokens)

    def share_of(self, tokens: int) -> int:
        return max(1, math.ceil(self.share * tokens))

    def unseen(self, tokens: int | None) -> int:
        """Return the component's share of the tokens that are kept unseen for `analyze`."""
        return math.ceil(self.weight * (tokens or 0))


def components_of(settings: Settings) -> list[Component]:
    data, replay, share = settings.data, settings.training.replay, settings.training.replay_share
    if share is None:
        share = USUAL_REPLAY_SHARE if replay else 0
    components = [Component(each, own * (1 - share), own) for each, own in _weighted(data)]
    if replay:
        # Replayed text takes the run's tokenizer, and not a catalogue entry's own.
        tokenizer = None if any(map(_is_cache, replay)) else "bpe"
        replayed = DataSettings(
            sources=replay, tokenizer=tokenizer, extract=data.extract, workers=data.workers
        )
        components.append(Component(replayed, share, 0))
    return components


def _weighted(data: DataSettings) -> list[tuple[DataSettings, float]]:
    weights = data.weights
    if weights and len(weights) != len(data.sources):
        raise OvernightError(
            f"--weights gives {format_amount(len(weights), 'weight')}"
            f" for {format_amount(len(data.sources), 'source')}.",
            "Give one for each, in their order. A folder is one source, and so is a glob in quotes.",
        )
    if not weights or len(weights) == 1:
        return [(data.replace(weights=None), 1.0)]
    shares = [weight / math.fsum(weights) for weight in weights]
    only_caches, components = all(map(_is_cache, data.sources)), []
    totals = zip(_divided(data.documents, shares), _divided(data.train_tokens, shares), strict=True)
    for source, (documents, tokens) in zip(data.sources, totals, strict=True):
        component = data.replace(sources=[source], weights=None, documents=documents, train_tokens=tokens)
        if not _is_cache(source):
            component = component.replace(tokenizer=data.tokenizer or "bpe")
        elif not only_caches:  # How to read text is about the other sources.
            component = DataSettings(sources=[source], valid=data.valid, workers=data.workers)
        components.append(component)
    return list(zip(components, shares, strict=True))


def _divided(total: int | None, shares: Sequence[float]) -> list[int | None]:
    ends = [0, *(round((total or 0) * end) for end in accumulate(shares))]
    return [total and max(1, end - start) for start, end in pairwise(ends)]


def _is_cache(source: str) -> bool:
    return is_cache(Path(source).expanduser())


def unfolded(data: DataSettings) -> DataSettings:
    """Return the settings with a prepared mixture's caches and weights in place of its folder."""
    folders = [path for source in data.sources if is_mixture(path := Path(source).expanduser())]
    if not folders:
        return data
    caches, weights = read_mixture(folders[0])
    if len(data.sources) > 1:
        raise OvernightError(
            f"{folders[0]} is a prepared mixture, and cannot be one source among several.",
            f"Give its caches in its place, each with a weight: {' '.join(caches)}",
        )
    return data.replace(sources=caches, weights=data.weights or weights)


def with_unfolded(settings: Settings) -> Settings:
    return settings.replace(data=unfolded(settings.data))


def expected_sources(
    components: Sequence[Component], sizes: Sequence[int], tokens: float
) -> list[SourceResult]:
    """Return what a run of `tokens` takes of each component, whose text has `sizes` tokens."""
    return [
        SourceResult(
            component.name,
            component.share,
            round(component.share * tokens),
            component.share * tokens / max(1, size),
        )
        for component, size in zip(components, sizes, strict=True)
    ]


def sources_of(run: Run, tokens: float) -> list[SourceResult]:
    """Return the sources of a run as it stood after `tokens`, with their scores if that was its result."""
    if (result := run.result) and result.tokens == tokens and result.sources:
        return result.sources
    return expected_sources(components_of(run.settings), [text.size for text in run.texts], tokens)


def describe_source(source: SourceResult) -> str:
    """Say how much of a source is trained on, and how its validation text scores."""
    words = f"{format_count(source.tokens)} tokens, {format_epochs(source.epochs)}"
    if source.valid_bits_per_byte is not None:
        words += f", {source.valid_bits_per_byte:.3f} bits per byte"
    if source.valid_bits_per_byte_before is not None:
        words += f" ({source.valid_bits_per_byte_before:.3f} before)"
    return f"{percent(source.share)} {source.source}: {words}"


def repetitions(sources: Sequence[SourceResult]) -> list[tuple[str, str]]:
    """Return a warning and advice for each source that a mixture goes through too often."""
    return [
        (
            f"{each.source} is repeated {each.epochs:,.{0 if each.epochs >= 10 else 1}f} times, and the model"
            f" may overfit it: its {format_count(each.tokens / each.epochs)} tokens fill {percent(each.share)}"
            " of the run.",
            f"Add text to it, or give it a share of {percent(_most_share(each))} or less.",
        )
        for each in sources
        if len(sources) > 1 and each.epochs > EPOCHS_AS_GOOD_AS_FRESH
    ]


def _most_share(source: SourceResult) -> float:
    """Round down to two digits, so that the advice holds."""
    share = source.share * EPOCHS_AS_GOOD_AS_FRESH / source.epochs
    unit = 10 ** (math.floor(math.log10(share)) - 1)
    return math.floor(share / unit) * unit


def percent(share: float) -> str:
    return f"{float(f'{100 * share:.3g}'):.12f}".rstrip("0").rstrip(".") + "%"
