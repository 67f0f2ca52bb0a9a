"""What only `plan` may be told: no budget, no text or only its size, and a model by its parameters alone."""

import dataclasses

from overnight.config import Budget, Settings
from overnight.config.requests import PlanRequest
from overnight.errors import OvernightError
from overnight.planning.constants import CHINCHILLA
from overnight.planning.facts import USUAL_BYTES_PER_TOKEN, CorpusStats, Facts
from overnight.planning.sizes import as_settings, typical_model
from overnight.setup.request import OpenRequest

WORDS_PER_PAGE = 500
WORDS_PER_TOKEN = 0.75
USUAL_SOURCE = "fineweb-edu"
_ENDLESS = 10**6


def text_tokens(request: PlanRequest) -> float | None:
    """Return the size of a text that is described, and not given."""
    sizes = {"--tokens": request.text_tokens, "--words": request.words, "--pages": request.pages}
    given = [name for name, size in (sizes | {"a source": request.settings.data.sources}).items() if size]
    if len(given) > 1:
        raise OvernightError(f"{' and '.join(given)} each say how much text there is.", "Give only one.")
    words = request.words or WORDS_PER_PAGE * (request.pages or 0)
    return request.text_tokens or words / WORDS_PER_TOKEN or None


def completed(request: PlanRequest) -> Settings:
    """Return settings that `train` would take: with a budget, and with web text where none is given."""
    settings, amount = request.settings, text_tokens(request)
    budget, data, training = settings.budget, settings.data, settings.training
    if settings.base and request.parameters:
        raise OvernightError("--parameters and --from each give the model's size.", "Give only one.")
    if not budget.given and training.tokens_per_parameter is None:
        if amount or data.sources:
            budget = Budget(epochs=1)
        elif request.parameters or settings.model.width:
            training = training.replace(tokens_per_parameter=CHINCHILLA)
        else:
            raise OvernightError(
                "A plan needs a budget, or a model and its text.",
                "Try `overnight plan --cost 4`, or `overnight plan --parameters 7B --pages 500000`.",
            )
    if not data.sources:
        if budget.epochs and not amount:
            raise OvernightError(
                "--epochs needs text to pass over.", "Give a source, --tokens, --words or --pages."
            )
        if data.weights or training.replay:
            raise OvernightError(
                "--weights and --replay are about sources, and none was given.", "Name the text."
            )
        if amount and budget.epochs:
            budget = Budget(tokens=max(1, round(amount * budget.epochs)))
        data = data.replace(sources=[USUAL_SOURCE])
    return settings.replace(budget=budget, data=data, training=training)


def imagined(request: PlanRequest, opened: OpenRequest) -> Facts:
    """Return the facts with the text or the model that the request describes. Web text never runs out."""
    facts = opened.facts
    if amount := text_tokens(request):
        text = CorpusStats(amount * USUAL_BYTES_PER_TOKEN, facts.text.vocab_size, USUAL_BYTES_PER_TOKEN)
        facts = dataclasses.replace(facts, text=text, downloads=None, streamed=False)
    elif not request.settings.data.sources:
        corpus = opened.mixture.open_components[0].corpus
        sizes = ("download_size", "download_count", "text_bytes", "tokens")
        endless = {name: _ENDLESS * getattr(corpus.sources[0], name) for name in sizes}
        corpus = dataclasses.replace(corpus, sources=[dataclasses.replace(corpus.sources[0], **endless)])
        text = dataclasses.replace(facts.text, bytes=_ENDLESS * facts.text.bytes)
        facts = dataclasses.replace(facts, text=text, downloads=corpus.download_bytes)
    if request.parameters is None:
        return facts
    model = typical_model(request.parameters, facts.settings, facts.text.vocab_size)
    text = dataclasses.replace(facts.text, vocab_size=model.vocab_size)
    facts = dataclasses.replace(facts, text=text, exact_tokens=facts.settings.budget.tokens)
    return facts.with_settings(model=as_settings(model))
