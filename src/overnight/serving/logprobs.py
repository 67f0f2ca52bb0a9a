"""The log-probabilities of a completion's tokens, and with `echo` of its prompt's, as lm-eval reads them."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from overnight.evaluation.inference import logit_rows, scoring
from overnight.models.loading import LoadedModel


class Logprobs:
    """`observe` is given to a continuation. The figures are the model's own, before temperature and top-p.

    The prompt begins with `added` start tokens, which its text does not show.
    """

    def __init__(self, loaded: LoadedModel, prompt: list[int], added: int, echo: bool, top: int) -> None:
        self._loaded, self._prompt, self._echo, self._top = loaded, prompt, echo, top
        self._added = added
        # Nothing predicts a prompt's first token.
        self._ids = prompt[:1] if echo else []
        self._chosen: list[float | None] = [None] * len(self._ids)
        self._likeliest: list[dict[str, float] | None] = [None] * len(self._ids)

    def observe(self, hidden: Tensor, token: int | None) -> None:
        targets = self._prompt[len(self._ids) :] if self._echo else []
        hidden = hidden[-len(targets) - 1 :]
        targets += [] if token is None else [token]
        for start in range(0, len(targets), size := logit_rows(self._loaded)):
            part = targets[start : start + size]
            self._add(hidden[start : start + len(part)], part)

    def _add(self, hidden: Tensor, targets: list[int]) -> None:
        with scoring(self._loaded.device):
            # JSON has no infinity.
            rows = self._loaded.model.logits(hidden).float().log_softmax(-1).clamp(min=-9999)
        chosen = rows[torch.arange(len(targets)), targets].tolist()
        values, tokens = (each.tolist() for each in rows.topk(min(self._top, rows.size(1))))
        for target, value, top_tokens, top_values in zip(targets, chosen, tokens, values, strict=True):
            likeliest: dict[str, float] = {}
            # Parts of characters are all spelled alike. The likeliest stays, for lm-eval takes the maximum.
            for token, each in [*zip(top_tokens, top_values, strict=True), (target, value)]:
                likeliest.setdefault(self._spelled(token), each)
            self._likeliest.append(likeliest)
        self._ids += targets
        self._chosen += chosen

    def as_json(self) -> dict[str, Any]:
        """An end token has an entry too: lm-eval drops the last one unseen, and expects it to be generated."""
        if self._echo and len(self._ids) < len(
            self._prompt
        ):  # With `max_tokens` of 0, the model has not run.
            with scoring(self._loaded.device):
                hidden = self._loaded.model.hidden(
                    torch.tensor([self._prompt], device=self._loaded.device.where)
                )
            self.observe(hidden[0], None)
        return {
            "tokens": [self._spelled(token) for token in self._ids],
            "token_logprobs": self._chosen,
            "top_logprobs": self._likeliest,
            "text_offset": self._offsets(self._ids),
        }

    def _spelled(self, token: int) -> str:
        # Some tokenizers drop the space that a text's first token begins with.
        tokenizer = self._loaded.tokenizer
        start = [tokenizer.start_id]
        return tokenizer.decode([*start, token]).removeprefix(tokenizer.decode(start))

    def _offsets(self, ids: list[int]) -> list[int]:
        """Return where in the text each token starts. The parts of one character start together."""
        unshown = self._added if self._echo else 0
        offsets, length = [0] * unshown, 0

        def counted() -> Iterator[int]:
            for token in ids[unshown:]:
                offsets.append(length)
                yield token

        for piece in self._loaded.tokenizer.decode_stream(
            counted(), after=() if self._echo else self._prompt
        ):
            length += len(piece)
        return offsets
