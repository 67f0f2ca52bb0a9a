"""`load` opens a trained model as an object that generates and scores text."""

from pathlib import Path
from typing import Any

from overnight.data.documents import DocumentBatch
from overnight.data.tokenizer import spelled_special_warning
from overnight.errors import OvernightError
from overnight.evaluation.long_text import TextScorer
from overnight.evaluation.text import TextScore
from overnight.models.generation import Continuation, Sample, Sampling, draw_samples
from overnight.models.loading import LoadedModel, load_model
from overnight.reporter import Reporter, Task


class Model:
    def __init__(self, loaded: LoadedModel, reporter: Reporter | None = None) -> None:
        self._loaded, self._reporter = loaded, reporter or Reporter()

    def stream(self, prompt: str = "", **sampling: Any) -> Continuation:
        """Yield the continuation in pieces. The options are `max_tokens`, `temperature`, `top_k`, `top_p`, `seed`."""
        self._warn_of_spelled_special(prompt)
        return Continuation(self._loaded, prompt, Sampling(**sampling))

    def generate(self, prompt: str = "", **sampling: Any) -> str:
        """Return the continuation, without the prompt. The options are those of `stream`."""
        return "".join(self.stream(prompt, **sampling))

    def samples(self, prompt: str, count: int, **sampling: Any) -> list[Sample]:
        """Return several continuations, each with its `text` and `ids`. The options are those of `stream`."""
        self._warn_of_spelled_special(prompt)
        return draw_samples(self._loaded, prompt, Sampling(**sampling), count)

    def score(self, text: str) -> TextScore:
        """Score a text as `eval --text` does: `loss` (nats per token), `bits_per_byte`, `bits_per_character`."""
        if not self._loaded.tokenizer.encode(text):
            raise OvernightError("There is no text to score.", "Give at least one character.")
        return TextScorer(self._loaded).read([DocumentBatch([text.encode()])], Task())

    def _warn_of_spelled_special(self, prompt: str) -> None:
        if spelled := self._loaded.tokenizer.spelled_special(prompt.encode(errors="replace")):
            self._reporter.warn(spelled_special_warning("The prompt", spelled))


def load(model: str | Path, *, parse_special: bool = False, reporter: Reporter | None = None) -> Model:
    """Open a run's folder, a `transformers` folder or a name on the Hub.

    With `parse_special`, or for a run that was trained with it, a spelled-out special token is that token.
    """
    loaded = load_model(model)
    loaded.tokenizer.parse_special |= parse_special
    return Model(loaded, reporter)
