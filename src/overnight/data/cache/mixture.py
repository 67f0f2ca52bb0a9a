"""What the caches of a mixture share: a tokenizer that is learned from all of them, and a folder that lists them."""

import hashlib
import json
import math
from collections.abc import Iterator, Sequence
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from overnight import files
from overnight.config import Positive, Section
from overnight.data.cache import TokenCache
from overnight.data.cache.build import ALPHABET_BYTES, BuildRequest, learn_merges, survey_into
from overnight.data.cache.prepare import identity_of
from overnight.data.disk import locked, writing
from overnight.data.layout import MIXTURE, merge_sample_bytes
from overnight.data.tokenizer import Tokenizer
from overnight.data.tokenizer.sample import Alphabet, MergeSample
from overnight.errors import OvernightError
from overnight.reporter import Reporter, SilentReporter


class MixtureManifest(Section):
    format: Literal[1] = 1
    caches: list[str]  # Their paths, which may be relative to the folder.
    weights: list[Positive]


def read_mixture(folder: Path) -> tuple[list[str], list[float]]:
    """Return the paths of a prepared mixture's caches, and their weights."""
    try:
        manifest = MixtureManifest.model_validate_json((folder / MIXTURE).read_bytes())
    except (OSError, ValueError):
        raise OvernightError(
            f"{folder / MIXTURE} is damaged, or from a later version of overnight.",
            "Delete it, and give the same `prepare` command again.",
        ) from None
    return [str(TokenCache.open(folder / name).path) for name in manifest.caches], manifest.weights


def write_mixture(caches: Sequence[TokenCache], weights: list[float], out: Path | None) -> Path:
    """List the caches in `out`, which holds them, or else in a folder among the automatic caches."""
    names = [cache.path.name if out else str(cache.path) for cache in caches]
    text = MixtureManifest(caches=names, weights=weights).model_dump_json(indent=1)
    folder = out or files.home() / "caches" / f"mixture-{hashlib.sha256(text.encode()).hexdigest()[:16]}"
    with writing(folder / MIXTURE):
        files.write_text(folder / MIXTURE, text + "\n")
    return folder.resolve()


def shared_tokenizer(
    requests: Sequence[BuildRequest], shares: Sequence[float], reporter: Reporter, folder: Path | None = None
) -> Tokenizer:
    facts = json.dumps([list(map(identity_of, requests)), list(shares)])
    path = (folder or files.home() / "tokenizers") / f"{hashlib.sha256(facts.encode()).hexdigest()[:16]}.json"
    with writing(path), locked(path, reporter):
        files.make_private(path.parent)
        if not path.exists():
            with TemporaryDirectory(dir=path.parent) as work:
                _learn(requests, shares, Path(work), SilentReporter(reporter)).save(path)
    return Tokenizer.load(path)


def _learn(
    requests: Sequence[BuildRequest], shares: Sequence[float], work: Path, reporter: Reporter
) -> Tokenizer:
    settings = requests[0].settings
    if settings.tokenizer == "char":
        alphabet = Alphabet()
        for request in requests:
            survey_into(alphabet, ALPHABET_BYTES, request, work, reporter)
        return Tokenizer.of_characters(alphabet.characters(), end_of_text=True)
    streamed = any(source.streamed for request in requests for source in request.corpus.sources)
    size, samples = merge_sample_bytes(settings.vocab_size or 0, streamed), []
    for request, share in zip(requests, shares, strict=True):
        sample = MergeSample(wanted := math.ceil(share * size))
        split = survey_into(sample, wanted, request, work, reporter)
        samples.append([passage for passage in sample.passages(split.trainable) if passage])
    # A source with too little text for its share is repeated, as it will be in training.
    total = min(size, max(sum(map(len, each)) / share for each, share in zip(samples, shares, strict=True)))
    filled = (_repeated(each, share * total) for each, share in zip(samples, shares, strict=True))
    return learn_merges((passage for each in filled for passage in each), settings, reporter)


def _repeated(passages: list[bytes], size: float) -> Iterator[bytes]:
    for passage in cycle(passages):
        yield passage
        if (size := size - len(passage)) < 1:
            return
