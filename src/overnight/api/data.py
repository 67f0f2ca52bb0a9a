"""`prepare`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from overnight.api.options import command
from overnight.config import Settings, TrainingSettings, Use
from overnight.config.requests import PrepareRequest
from overnight.data.cache import TokenCache, check_settings, is_cache
from overnight.data.cache.contents import with_shares
from overnight.data.cache.leaks import preview_leaks
from overnight.data.cache.mixture import read_mixture, write_mixture
from overnight.data.layout import MIXTURE, is_mixture
from overnight.errors import OvernightError
from overnight.files import escaped
from overnight.planning.facts import Facts
from overnight.planning.sizes import vocabulary_for_text
from overnight.planning.speed import Machine
from overnight.planning.stages import plan_run
from overnight.reporter import Reporter
from overnight.setup.components import with_unfolded
from overnight.setup.mixture import Mixture
from overnight.setup.open_component import refuse_short_cache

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
    sources: list[dict[str, Any]]
    """For each cache, its `source`, `share`, `cache`, `documents` and `train_tokens`. A mixture has several."""
    duplicates_dropped: int
    duplicate_examples: list[dict[str, Any]]
    """Both ends of each `dropped` document, and of the `earlier` one: None if that is in another source."""

    @classmethod
    def of(cls, path: Path, caches: Sequence[TokenCache], weights: list[float] | None) -> "PrepareResult":
        manifests, weights = [cache.manifest for cache in caches], weights or [1.0]
        tokens = sum(each.train_tokens for each in manifests)
        return cls(
            cache=str(path),
            vocab_size=caches[0].vocab_size,
            documents=sum(each.documents for each in manifests),
            train_tokens=tokens,
            valid_tokens=sum(each.valid_tokens for each in manifests),
            bytes_per_token=sum(each.train_bytes for each in manifests) / max(tokens, 1),
            contents=with_shares([count for each in manifests for count in each.contents]),
            sources=[
                {
                    "source": escaped(", ".join(cache.settings.sources)),
                    "share": weight / sum(weights),
                    "cache": str(cache.path),
                    "documents": cache.documents,
                    "train_tokens": cache.train_tokens,
                }
                for cache, weight in zip(caches, weights, strict=True)
            ],
            duplicates_dropped=sum(each.duplicates_dropped for each in manifests),
            duplicate_examples=[
                example.model_dump() for each in manifests for example in each.duplicate_examples
            ],
        )


@command(PrepareRequest)
def prepare(request: PrepareRequest) -> PrepareResult:
    asked, reporter = with_unfolded(request.settings), request.reporter
    out = None if request.out is None else Path(request.out).expanduser()
    if asked.base:
        raise OvernightError(
            "`prepare` does not start from a model.", "It takes a model's tokenizer with --tokenizer."
        )
    if asked.budget.given and asked.budget.tokens is None:
        raise OvernightError(
            "A cache is sized in tokens, not in time, steps or epochs.", "Give --tokens instead."
        )
    sized = asked.model.layers and asked.model.width
    if "recipe" in request.flags and not sized:
        raise OvernightError(
            "--recipe only helps to size a cache for a model, and none was given.",
            "Leave it out, or name the model with --config.",
        )
    request.warn_of_unused("`prepare`", Use.CACHE | Use.MODEL_CACHE if sized else Use.CACHE)
    mixture = _text_for(out, asked.replace(training=TrainingSettings()), reporter)
    mixture.warn_of_skipped_files()
    if mixture.prepared:
        return _verified(mixture, asked, out, reporter)
    outs = _folders_in(out, mixture) if out and mixture.weighted else [out] * len(mixture.components)
    for folder, opened in zip(outs, mixture.open_components, strict=True):
        if folder is not None and is_cache(folder):
            check_settings(TokenCache.open(folder), opened.absolute)
    text, tokens, unseen = mixture.text(), asked.budget.tokens, asked.analysis.tokens
    if sized:
        ratio = None if tokens else asked.training.tokens_per_parameter or _TOKENS_PER_PARAMETER
        sized_for = asked.replace(training=asked.training.replace(tokens_per_parameter=ratio))
        planned = plan_run(Facts(sized_for, text), Machine())
        tokens, unseen = tokens or planned.tokens, planned.config.analysis.tokens
    elif unseen is None:
        unseen = (tokens or 0) // (2 * _TOKENS_PER_PARAMETER)
    # The vocabulary must not follow from --tokens here, or a smaller cache would be no prefix of a larger one.
    vocab_size = vocabulary_for_text(asked, text)
    mixture.refuse_unread_sources(asked, tokens)
    needed = [tokens and component.share_of(tokens) for component in mixture.components]
    caches = mixture.caches(vocab_size, needed, unseen, outs, verify=True)
    weights = mixture.settings.data.weights
    for cache in caches:
        cache.warn_of_spelled_special(reporter)
    preview_leaks(caches, reporter)
    return PrepareResult.of(
        write_mixture(caches, weights, out) if weights else caches[0].path, caches, weights
    )


def _text_for(out: Path | None, asked: Settings, reporter: Reporter) -> Mixture:
    """A cache in `out` keeps the reading that it was made with, so that the same command still verifies it."""
    if not (out and is_cache(out)):
        return Mixture.requested(asked, reporter)
    had_no_extra = TokenCache.open(out).settings.extract is False
    if not (had_no_extra and asked.data.extract is None):
        return Mixture(asked, reporter)
    mixture = Mixture(asked.replace(data=asked.data.replace(extract=False)), reporter)
    if mixture.settings.data.extract is False:  # There are documents.
        reporter.warn(
            f"{out} was made without reading documents as prose. For that, prepare with a new --out."
        )
    return mixture


def _verified(mixture: Mixture, asked: Settings, out: Path | None, reporter: Reporter) -> PrepareResult:
    caches, weights = mixture.prepared, mixture.settings.data.weights
    if mixture.unprepared:
        raise OvernightError(
            f"{caches[0].path} is a cache already.",
            "Prepare the other sources with that as --tokenizer. `train` takes any caches and text with --weights.",
        )
    path = caches[0].path.parent if weights else caches[0].path
    if out is not None and out.resolve() != path.resolve():
        raise OvernightError(f"{caches[0].path} is a cache already.", "Leave out --out to verify it.")
    for component, cache in zip(mixture.components, caches, strict=True):
        refuse_short_cache(cache, component, asked, asked.budget.tokens or 0)
        cache.verify(reporter)
    if weights and not (is_mixture(path) and read_mixture(path) == (mixture.settings.data.sources, weights)):
        path = write_mixture(caches, weights, None)
    return PrepareResult.of(path, caches, weights)


def _folders_in(out: Path, mixture: Mixture) -> list[Path | None]:
    """Return a folder in `out` for each source. It may hold what this same command began."""
    names = [f"{number}-{opened.name}" for number, opened in enumerate(mixture.open_components, 1)]
    found = {path.name for path in out.glob("[!.]*")}
    if out.is_file() or found - {MIXTURE, *names}:
        raise OvernightError(f"{out} holds something other than this mixture.", "Give another --out.")
    if (
        is_mixture(out)
        and found >= {*names}
        and (weights := read_mixture(out)[1]) != mixture.settings.data.weights
    ):
        raise OvernightError(
            f"The mixture {out} was made with --weights {','.join(f'{weight:g}' for weight in weights)}.",
            "A cache never changes. Prepare another with a new --out, or give `train` this one and other weights.",
        )
    return [out / name for name in names]
