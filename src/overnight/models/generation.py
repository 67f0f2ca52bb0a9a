"""Continue a prompt, one token at a time, with the KV cache."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from overnight.errors import OvernightError
from overnight.models.loading import LoadedModel


@dataclass(frozen=True)
class Sampling:
    max_tokens: int = 200
    temperature: float = 0.8
    top_k: int | None = None
    top_p: float = 0.95
    seed: int | None = None

    def __post_init__(self) -> None:
        for flag, valid, rule in [
            ("--max-tokens", self.max_tokens >= 0, "0 or more"),
            ("--temperature", 0 <= self.temperature < math.inf, "0 (greedy) or more"),
            ("--top-k", self.top_k is None or self.top_k >= 1, "1 or more"),
            ("--top-p", 0 < self.top_p <= 1, "above 0 and at most 1"),
            ("--seed", self.seed is None or 0 <= self.seed < 2**63, "from 0 to 2^63 - 1"),
        ]:
            if not valid:
                raise OvernightError(f"{flag} is out of range.", f"It must be {rule}.")


class Continuation:
    """Iterate over it for the text as it is written; `ids` fills as it goes."""

    def __init__(self, model: LoadedModel, prompt: str, sampling: Sampling) -> None:
        self.ids: list[int] = []
        self._model, self._sampling = model, sampling
        self._prompt = model.tokenizer.encode(prompt) or [model.tokenizer.start_id]

    def __iter__(self) -> Iterator[str]:
        return self._model.tokenizer.decode_stream(self._generate(), after=self._prompt)

    def _generate(self) -> Iterator[int]:
        network, tokenizer, sampling = self._model.network, self._model.tokenizer, self._sampling
        generator = torch.Generator()
        generator.manual_seed(generator.seed() if sampling.seed is None else sampling.seed)
        window = unseen = self._prompt[-network.context :]
        cache = network.new_cache()
        for _ in range(sampling.max_tokens):
            with torch.no_grad(), self._model.device.autocast():
                hidden = network.hidden(torch.tensor([unseen], device=self._model.device.where), cache)
                logits = network.logits(hidden[0, -1])[: tokenizer.vocab_size]
            token = _choose(logits.float().cpu(), sampling, generator)
            if token == tokenizer.eot_id:
                return
            self.ids.append(token)
            yield token
            window, unseen = [*window, token], [token]
            if len(window) > network.context:
                # Sliding by one token would void the cache at every step, so drop a quarter at once.
                window = unseen = window[-max(1, network.context * 3 // 4) :]
                cache = network.new_cache()


def _choose(logits: Tensor, sampling: Sampling, generator: torch.Generator) -> int:
    if sampling.temperature == 0:
        return int(logits.argmax())
    logits, ids = logits.topk(min(sampling.top_k or len(logits), len(logits)))
    cumulative = ((logits - logits[0]).double() / sampling.temperature).softmax(-1).cumsum(-1)
    last = min(int(torch.searchsorted(cumulative, sampling.top_p)), len(ids) - 1)
    draw = torch.rand((), generator=generator, dtype=torch.float64) * cumulative[last]
    return int(ids[min(int(torch.searchsorted(cumulative, draw)), last)])
