"""From what `plan` is told, which may be as little as a count of parameters, to work that can be forecast."""

import dataclasses
import math
from functools import partial
from pathlib import Path

from overnight.config import Budget, Count, Positive, Section, Settings
from overnight.errors import OvernightError
from overnight.planning.constants import CHINCHILLA
from overnight.planning.corpus import CorpusStats
from overnight.planning.forecast import Work
from overnight.planning.sizes import LARGEST_VOCABULARY, as_settings, typical_model
from overnight.reporter import Reporter
from overnight.run import BaseRecord
from overnight.setup.base_config import read_outline
from overnight.setup.dataset import Dataset
from overnight.setup.inheritance import inherit
from overnight.setup.mixture import Mixture
from overnight.setup.stages import chat_data

WORDS_PER_PAGE = 500
WORDS_PER_TOKEN = 0.75
USUAL_SOURCE = "fineweb-edu"
_BYTES_PER_TOKEN = 4.4
_ENDLESS = 10**6


class Request(Section):
    """The options of `plan` that are not settings of a run."""

    parameters: Count | None = None
    tokens: Count | None = None
    words: Count | None = None
    pages: Count | None = None
    tokens_per_second: Positive | None = None
    gpu: str | None = None
    gpus: Count | None = None
    measure: bool = False
    sweep: Path | None = None


def work_for(request: Request, settings: Settings, reporter: Reporter) -> tuple[Work, int | None]:
    """Return the work and, if they were spelled out, its tokens before they are cut to whole batches."""
    budget, amount = settings.budget, _text_tokens(request, settings)
    if not budget.given and settings.training.tokens_per_parameter is None:
        if amount or settings.data.sources:
            budget = Budget(epochs=1)
        elif request.parameters or settings.model.width:
            settings = settings.replace(training=settings.training.replace(tokens_per_parameter=CHINCHILLA))
        else:
            raise OvernightError(
                "A plan needs a budget, or a model and its text.",
                "Try `overnight plan --cost 4`, or `overnight plan --parameters 7B --pages 500000`.",
            )
    if amount and budget.epochs:
        budget = Budget(tokens=max(1, round(amount * budget.epochs)))
    elif budget.epochs and not settings.data.sources:
        raise OvernightError(
            "--epochs needs text to pass over.", "Give a source, --tokens, --words or --pages."
        )
    settings = settings.replace(budget=budget)
    if settings.base:
        if request.parameters:
            raise OvernightError("--parameters and --from each give the model's size.", "Give only one.")
        settings, base = _with_base(settings, reporter)
        return dataclasses.replace(_with_text(settings, amount, reporter), base=base), None
    work = _with_text(settings, amount, reporter)
    if request.parameters is None:
        return work, None
    model = typical_model(request.parameters, settings, work.text.vocab_size)
    text = dataclasses.replace(work.text, vocab_size=model.vocab_size)
    return dataclasses.replace(
        work, settings=settings.replace(model=as_settings(model)), text=text
    ), budget.tokens


def _with_base(asked: Settings, reporter: Reporter) -> tuple[Settings, BaseRecord]:
    """Inherit as `train` does. That needs a text and a budget in time, which a plan may not have yet."""
    outline, sources = read_outline(str(asked.base)), asked.data.sources
    data = asked.data.replace(sources=sources or [USUAL_SOURCE])
    settings = inherit(asked.replace(data=data, budget=Budget(time=1e6)), outline, reporter)
    return settings.replace(data=settings.data.replace(sources=sources), budget=asked.budget), outline.record


def _text_tokens(request: Request, settings: Settings) -> float | None:
    given = [f"--{name}" for name in ("tokens", "words", "pages") if getattr(request, name)]
    if settings.data.sources:
        given.append("a source")
    if len(given) > 1:
        raise OvernightError(f"{' and '.join(given)} each say how much text there is.", "Give only one.")
    words = request.words or WORDS_PER_PAGE * (request.pages or 0)
    return request.tokens or words / WORDS_PER_TOKEN or None


def _with_text(settings: Settings, tokens: float | None, reporter: Reporter) -> Work:
    if settings.data.sources:
        mixture = Mixture.requested(settings, reporter)
        mixture.warn_of_skipped_files()
        weighted = settings.data.replace(
            sources=mixture.settings.data.sources, weights=mixture.settings.data.weights
        )
        return work_of(settings.replace(data=weighted) if mixture.weighted else settings, mixture)
    if settings.data.weights or settings.training.replay:
        raise OvernightError(
            "--weights and --replay are about sources, and none was given.", "Name the text."
        )
    dataset = Dataset(settings.data.replace(sources=[USUAL_SOURCE]), reporter)
    text = dataset.text()
    if tokens:
        return Work(settings, CorpusStats(tokens * _BYTES_PER_TOKEN, text.vocab_size, _BYTES_PER_TOKEN))
    source = dataset.corpus.sources[0]
    sizes = ("download_size", "download_count", "text_bytes", "tokens")
    endless = dataclasses.replace(source, **{name: _ENDLESS * getattr(source, name) for name in sizes})
    corpus = dataclasses.replace(dataset.corpus, sources=[endless])
    return Work(
        settings,
        dataclasses.replace(text, bytes=_ENDLESS * text.bytes),
        corpus.download_bytes,
        source.streamed,
    )


def work_of(settings: Settings, mixture: Mixture, base: BaseRecord | None = None) -> Work:
    first = mixture.datasets[0]
    chat = Dataset(chat_data(settings), Reporter()) if settings.chat.sources else None
    chat_downloads = chat.corpus.download_bytes if chat and not chat.prepared else None
    if all(dataset.prepared for dataset in mixture.datasets):
        return Work(settings, mixture.text(), base=base, chat_downloads=chat_downloads)
    if not (mixture.weighted or first.prepared or settings.data.tokenizer) and first.corpus.tokenizer:
        # The catalogue's tokenizer is on the Hub, and its exact size is not worth a download.
        text = CorpusStats(first.corpus.text_bytes, LARGEST_VOCABULARY)
    else:
        text = mixture.text()
    in_epochs = math.ceil((settings.budget.epochs or 1) * text.bytes / _BYTES_PER_TOKEN)
    downloads = partial(mixture.download_bytes, in_epochs=in_epochs)
    return Work(settings, text, downloads, mixture.streamed, base, chat_downloads)
