"""`load` opens a trained model as an object that generates, answers and scores text."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from overnight.api.options import command, takes_sampling
from overnight.config.requests import ANSWER_TOKENS, ChatRequest, LoadRequest
from overnight.data.documents import DocumentBatch
from overnight.data.tokenizer import spelled_special_warning
from overnight.data.tokenizer.chat import Messages
from overnight.errors import OvernightError
from overnight.evaluation.inference import scoring
from overnight.evaluation.text import TextScore, TextScorer
from overnight.models.answering import Reply, plain_messages, require_chat
from overnight.models.engine import Engine
from overnight.models.folders import find_folder, read_tokenizer
from overnight.models.generation import (
    Continuation,
    Sample,
    Sampling,
    draw_samples,
    encode_prompt,
    generate_together,
    last_ids,
)
from overnight.models.loading import run_named
from overnight.reporter import Displayed, Reporter, Task


@dataclass(frozen=True)
class AnswerSample(Sample):
    finish_reason: str | None
    """The reason is `stop` at an end token, which `ids` omit, and `length` at `max_tokens` or the context's end."""


@dataclass(frozen=True)
class Answer(AnswerSample):
    """An answer's own fields are those of the first of its `samples`."""

    prompt_ids: list[int]
    dropped_messages: int
    samples: list[AnswerSample]


@dataclass(frozen=True)
class NextToken:
    text: str
    id: int
    probability: float
    """The probability is the model's own, before any temperature or penalty."""


class NextTokens(Displayed, list[NextToken]):
    _view = "model.next_tokens"


@dataclass(frozen=True)
class TokenLoss:
    text: str
    """A character that takes several tokens is the text of its last."""
    id: int
    loss: float


class TokenLosses(Displayed, list[TokenLoss]):
    _view = "model.token_losses"


class Model:
    def __init__(self, engine: Engine, reporter: Reporter | None = None, name: str = "MODEL") -> None:
        self._engine, self._reporter, self._name = engine, reporter or Reporter(), name

    @takes_sampling()
    def stream(self, prompt: str = "", **sampling: Any) -> Continuation:
        """Yield the continuation in pieces."""
        self._warn_of_spelled_special(prompt)
        return Continuation(self._engine, prompt, Sampling(**sampling))

    @takes_sampling()
    def generate(self, prompt: str = "", **sampling: Any) -> str:
        """Return the continuation, without the prompt."""
        return "".join(self.stream(prompt, **sampling))

    @takes_sampling()
    def samples(self, prompt: str, count: int, **sampling: Any) -> list[Sample]:
        """Return several continuations, each with its `text` and `ids`."""
        self._warn_of_spelled_special(prompt)
        return draw_samples(self._engine, prompt, Sampling(**sampling), count)

    @takes_sampling(max_tokens=ANSWER_TOKENS)
    def stream_chat(self, messages: str | Messages, *, system: str | None = None, **sampling: Any) -> Reply:
        """Yield in pieces the answer to a message, or to a list of them."""
        require_chat(self._engine.tokenizer, self._name)
        if isinstance(messages, str) and not messages.strip():
            raise OvernightError("The message is empty.", "Give some text to answer.")
        turns = plain_messages(
            [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
        )
        if system and turns[0]["role"] == "system":
            raise OvernightError(
                "There are two system prompts.", "Give one: as `system`, or as the first message."
            )
        first = [{"role": "system", "content": system}] if system else []
        return Reply(self._engine, first + turns, Sampling(**sampling))

    @takes_sampling(max_tokens=ANSWER_TOKENS)
    def chat(
        self, messages: str | Messages, *, system: str | None = None, samples: int = 1, **sampling: Any
    ) -> Answer:
        """Return the whole answer, or with `samples` several."""
        rows = (reply := self.stream_chat(messages, system=system, **sampling)).siblings(samples)
        texts = generate_together(rows)
        every = [
            AnswerSample(text, row.ids, row.finish_reason) for text, row in zip(texts, rows, strict=True)
        ]
        return Answer(
            texts[0], rows[0].ids, rows[0].finish_reason, reply.prompt_ids, reply.dropped_messages, every
        )

    def score(self, text: str) -> TextScore:
        """Score a text as `eval --text` does: `loss` (nats per token), `bits_per_byte`, `bits_per_character`."""
        return self._scored(text, None)

    def token_losses(self, text: str) -> TokenLosses:
        """Return each token's `text`, `id` and `loss` in nats. Their mean is the loss that `score` gives."""
        self._scored(text, losses := list[float]())
        ids = self.encode(text)
        return TokenLosses(map(TokenLoss, self._engine.tokenizer.decode_stream(ids), ids, losses))

    def next_tokens(self, prompt: str = "", top: int | None = 10) -> NextTokens:
        """Return the `text`, `id` and `probability` of the `top` likeliest next tokens, or with None of all."""
        if top is not None and not (isinstance(top, int) and top >= 1):
            raise OvernightError(f"top cannot be {top!r}.", "Give 1 or more, or None for every token.")
        self._warn_of_spelled_special(prompt)
        engine, exact = self._engine, self._engine.exact
        window = last_ids(encode_prompt(engine, prompt), engine.context, engine.bos_ids)
        with scoring(exact.device):
            hidden = exact.model.hidden(torch.tensor([window], device=exact.device.where))
            probabilities = exact.model.logits(hidden[0, -1:])[0].float().softmax(-1)
        ranked, ids = (each[:top].tolist() for each in probabilities.sort(descending=True, stable=True))
        return NextTokens(map(NextToken, map(engine.tokenizer.spelled, ids), ids, ranked))

    def encode(self, text: str) -> list[int]:
        """Return the ids of a text, without any start token."""
        return self._engine.tokenizer.encode(text)

    def decode(self, ids: Iterable[int]) -> str:
        return self._engine.tokenizer.decode(ids)

    @property
    def module(self) -> torch.nn.Module:
        """The torch module turns ids of [batch, time] into logits.

        `score`, `token_losses` and `next_tokens` run it, with any hooks or edits. Generating may run a copy.
        """
        return self._engine.exact.model

    def _scored(self, text: str, losses: list[float] | None) -> TextScore:
        if not self.encode(text):
            raise OvernightError("There is no text to score.", "Give at least one character.")
        return TextScorer(self._engine.exact, losses).read([DocumentBatch([text.encode()])], Task())

    def _warn_of_spelled_special(self, prompt: str) -> None:
        if spelled := self._engine.tokenizer.spelled_special(prompt.encode(errors="replace")):
            self._reporter.warn(spelled_special_warning("The prompt", spelled))


@command(LoadRequest)
def load(request: LoadRequest) -> Model:
    """A run that was trained with `parse_special` keeps it."""
    engine = Engine.load(request.model)
    engine.tokenizer.parse_special |= request.parse_special
    return Model(engine, request.reporter, str(request.model))


def load_for_chat(model: str | Path, reporter: Reporter | None) -> Model:
    """Refuse a base model, and one on the Hub before its weights are downloaded."""
    if not run_named(model):
        require_chat(read_tokenizer(find_folder(model, weights=False), str(model)), str(model))
    opened = load(model, reporter=reporter)
    require_chat(opened._engine.tokenizer, str(model))
    return opened


@command(ChatRequest)
def chat(request: ChatRequest) -> Answer:
    """`message` may be a list of messages, each with its `role` and `content`."""
    model, message = load_for_chat(request.model, request.reporter), request.message
    return model.chat(
        "" if message is None else message, samples=request.samples, system=request.system, **request.sampling
    )
