"""`load`: a trained model as an object that generates and scores text."""

from pathlib import Path
from typing import Any

from overnight.errors import OvernightError
from overnight.evaluation.text import PackedText, TextScore
from overnight.models.generation import Continuation, Sample, Sampling, draw_samples
from overnight.models.loading import LoadedModel, load_model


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
        """Its `loss` in nats a token, `bits_per_byte` and `bits_per_character`."""
        if not text:
            raise OvernightError("There is no text to score.", "Give at least one character.")
        packed = PackedText([text], self._loaded.tokenizer)
        return packed.score(packed.nats(self._loaded))


def load(model: str | Path) -> Model:
    """Open a run's folder, a `transformers` folder or a name on the Hub."""
    return Model(load_model(model))
