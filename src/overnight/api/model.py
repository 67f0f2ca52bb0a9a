"""`load`: a trained model as an object that generates and scores text."""

from pathlib import Path
from typing import Any

from overnight.data.documents import Batch
from overnight.errors import OvernightError
from overnight.evaluation.long_text import TextScorer
from overnight.evaluation.text import TextScore
from overnight.models.generation import Continuation, Sample, Sampling, draw_samples
from overnight.models.loading import LoadedModel, load_model
from overnight.reporter import Task


class Model:
    def __init__(self, loaded: LoadedModel) -> None:
        self._loaded = loaded

    def stream(self, prompt: str = "", **sampling: Any) -> Continuation:
        """The continuation, piece by piece. Takes `max_tokens`, `temperature`, `top_k`, `top_p` and `seed`."""
        return Continuation(self._loaded, prompt, Sampling(**sampling))

    def generate(self, prompt: str = "", **sampling: Any) -> str:
        """The continuation alone, without the prompt. Takes what `stream` takes."""
        return "".join(self.stream(prompt, **sampling))

    def samples(self, prompt: str, count: int, **sampling: Any) -> list[Sample]:
        """Several continuations at once, each with its `text` and `ids`. Takes what `stream` takes."""
        return draw_samples(self._loaded, prompt, Sampling(**sampling), count)

    def score(self, text: str) -> TextScore:
        """As `eval --text` does: `loss` in nats a token, `bits_per_byte`, `bits_per_character` and `tokens`."""
        if not self._loaded.tokenizer.encode(text):
            raise OvernightError("There is no text to score.", "Give at least one character.")
        return TextScorer(self._loaded).read([Batch([text.encode()])], Task())


def load(model: str | Path) -> Model:
    """Open a run's folder, a `transformers` folder or a name on the Hub."""
    return Model(load_model(model))
