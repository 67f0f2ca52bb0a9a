"""From what `plan` is told, which may be as little as a count of parameters, to work that can be forecast."""

import dataclasses

from overnight.config import Budget, Count, ModelSettings, Positive, Section, Settings
from overnight.errors import OvernightError
from overnight.planning.forecast import Work
from overnight.planning.shape import SIZES, Shape
from overnight.planning.shapes import LARGEST_VOCABULARY, Text
from overnight.reporter import Reporter
from overnight.setup.dataset import Dataset

CHINCHILLA = 20
WORDS_A_PAGE = 500
WORDS_A_TOKEN = 0.75
USUAL_SOURCE = "fineweb-edu"
_BYTES_A_TOKEN = 4.4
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


def work_for(request: Request, settings: Settings, reporter: Reporter) -> tuple[Work, int | None]:
    """The work and, if they were spelled out, its tokens before they are cut to whole batches."""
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
    work = _with_text(settings, amount, reporter)
    if request.parameters is None:
        return work, None
    shape = _typical_shape(request.parameters, settings, work.text.vocab_size)
    model = ModelSettings(**{name: getattr(shape, name) for name in SIZES})
    text = dataclasses.replace(work.text, vocab_size=shape.vocab_size)
    return Work(settings.replace(model=model), text, work.corpus), budget.tokens


def _text_tokens(request: Request, settings: Settings) -> float | None:
    given = [f"--{name}" for name in ("tokens", "words", "pages") if getattr(request, name)]
    if len(given := given + ["a source"] * bool(settings.data.sources)) > 1:
        raise OvernightError(f"{' and '.join(given)} each say how much text there is.", "Give only one.")
    words = request.words or WORDS_A_PAGE * (request.pages or 0)
    return request.tokens or words / WORDS_A_TOKEN or None


def _with_text(settings: Settings, tokens: float | None, reporter: Reporter) -> Work:
    if settings.data.sources:
        dataset = Dataset(settings.data, reporter)
        dataset.warn_of_skipped_files()
        return Work.of(settings, dataset)
    dataset = Dataset(settings.data.replace(sources=[USUAL_SOURCE]), reporter)
    text = dataset.text()
    if tokens:
        return Work(settings, Text(tokens * _BYTES_A_TOKEN, text.vocab_size, _BYTES_A_TOKEN))
    source = dataset.corpus.sources[0]
    sizes = ("download_size", "download_count", "text_bytes", "tokens")
    endless = dataclasses.replace(source, **{name: _ENDLESS * getattr(source, name) for name in sizes})
    corpus = dataclasses.replace(dataset.corpus, sources=[endless])
    return Work(settings, dataclasses.replace(text, bytes=_ENDLESS * text.bytes), corpus)


def _typical_shape(parameters: int, settings: Settings, vocab_size: int | None) -> Shape:
    """A model of that size with the usual proportions: twelve squares of its width a layer."""
    if settings.model.replace(context=None) != ModelSettings():
        raise OvernightError("--parameters and the model's settings each give its size.", "Give only one.")
    if parameters < 100_000:
        raise OvernightError(
            f"--parameters cannot be {parameters:,}.", "Give 100k or more, such as 135M or 7B."
        )
    width_a_layer = 128 if parameters > 2e9 else 64
    width = 64 * round((parameters * width_a_layer / 12) ** (1 / 3) / 64)
    vocab_size = vocab_size or settings.data.vocab_size or min(LARGEST_VOCABULARY, parameters // (5 * width))
    context = settings.model.context or min(2048, 1 << width.bit_length())
    bare = Shape(settings.recipe, vocab_size, 0, width, width // 64, width // 64, 0, context)
    if (in_blocks := parameters - bare.parameters) < 5 * width**2:
        raise OvernightError(
            f"A vocabulary of {vocab_size:,} leaves no room for layers in {parameters:,} parameters.",
            "Give more --parameters, or a smaller vocabulary.",
        )
    layers = max(1, round(in_blocks / (12 * width**2)))
    ffn_width = round((in_blocks / layers - 4 * width**2) / (3 * width))
    return dataclasses.replace(bare, layers=layers, ffn_width=ffn_width)
