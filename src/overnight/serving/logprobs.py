"""The log-probabilities of a completion's tokens, and with `echo` of its prompt's, as lm-eval reads them."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, islice
from typing import Any

import torch

from overnight.data.tokenizer import Tokenizer
from overnight.errors import OvernightError
from overnight.evaluation.inference import logit_rows, scoring
from overnight.models.engine import Engine
from overnight.models.generation import Continuation
from overnight.models.loading import LoadedModel
from overnight.serving.refusal import Refusal


def logprobs_of(engine: Engine, row: Continuation, added: int, echo: bool, top: int) -> dict[str, Any]:
    """Score an ended row with the exact model. The figures are its own, before any penalty, temperature or top-p.

    The prompt begins with `added` start tokens, which its text does not show. An end token has an entry too:
    lm-eval drops the last one unseen, and expects it to be generated.
    """
    try:
        exact = engine.exact
    except OvernightError as error:  # A client would repeat a 500, and each try loads the model.
        raise Refusal(
            410, "model_changed", f"{error.cause} For `logprobs`, start the server again."
        ) from None
    entries: list[tuple[int, float | None, dict[str, float] | None]] = []
    windows = list(row.windows)
    if echo:  # Nothing predicts a prompt's first token.
        entries, windows[0] = [(row.prompt_ids[0], None, None)], (windows[0][0], 1)
    for window, start in windows:
        entries += _scored(exact, window, start, top)
    ids, unshown = [entry[0] for entry in entries], added if echo else 0
    return {
        "tokens": [engine.tokenizer.spelled(token) for token in ids],
        "token_logprobs": [entry[1] for entry in entries],
        "top_logprobs": [entry[2] for entry in entries],
        "text_offset": [0] * unshown
        + _offsets(engine.tokenizer, ids[unshown:], () if echo else row.prompt_ids),
    }


def _scored(
    loaded: LoadedModel, window: list[int], start: int, top: int
) -> Iterator[tuple[int, float, dict[str, float]]]:
    """Yield each token from `start` on, with its log-probability and those of the likeliest in its place."""
    if start == len(window):
        return
    with scoring(loaded.device):
        hidden = loaded.model.hidden(torch.tensor([window[:-1]], device=loaded.device.where))[0]
    for first in range(start, len(window), size := logit_rows(loaded)):
        targets = window[first : first + size]
        with scoring(loaded.device):
            logits = loaded.model.logits(hidden[first - 1 : first - 1 + size])
        rows = logits.float().log_softmax(-1).clamp(min=-9999)  # JSON has no infinity.
        chosen = rows[torch.arange(len(targets)), targets].tolist()
        values, tokens = (each.tolist() for each in rows.topk(min(top, rows.size(1))))
        for target, value, top_tokens, top_values in zip(targets, chosen, tokens, values, strict=True):
            likeliest: dict[str, float] = {}
            # Parts of characters are all spelled alike. The likeliest stays, for lm-eval takes the maximum.
            for token, each in [*zip(top_tokens, top_values, strict=True), (target, value)]:
                likeliest.setdefault(loaded.tokenizer.spelled(token), each)
            yield target, value, likeliest


def _offsets(tokenizer: Tokenizer, ids: list[int], after: Sequence[int]) -> list[int]:
    """Return where in the text each token starts. The parts of one character start together."""
    return list(islice(accumulate(map(len, tokenizer.decode_stream(ids, after)), initial=0), len(ids)))
