"""The negative log-likelihood of the endings of short texts.

Texts with a common prefix are packed into one row as a prefix tree, so the prefix is computed once. Rows are
batched by length, and logits are computed only where a token is scored.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from overnight.evaluation.inference import logit_rows, scoring
from overnight.models.interface import Tree
from overnight.models.loading import LoadedModel
from overnight.reporter import Task

# A tree's mask and attention grow with the square of its size.
_LARGEST_TREE = 1024


@dataclass(frozen=True)
class Span:
    ids: list[int]  # There is at most one more than the model's context.
    scored: int  # This many ids at the end count towards the loss.
    ending: int  # The loss is added to the ending with this index.


@dataclass
class _PackedRow:
    ids: list[int] = field(default_factory=list)
    parents: list[int] = field(default_factory=list)
    # Each entry holds the node before a scored token, that token, and its ending.
    scored: list[tuple[int, int, int]] = field(default_factory=list)
    forked: bool = False


def score_spans(
    loaded: LoadedModel, groups: Iterable[Sequence[Span]], endings: int, progress: Task
) -> tuple[np.ndarray, np.ndarray]:
    """Return each ending's loss in nats, and whether greedy decoding would give all of its tokens."""
    largest = min(loaded.model.largest_tree, _LARGEST_TREE)
    rows = [row for spans in groups for row in _rows(spans, largest)]
    total = sum(len(row.ids) for row in rows)
    nats, greedy = np.zeros(endings), np.ones(endings, dtype=bool)
    with scoring(loaded.device):
        for batch in _batches(rows, 1024 if loaded.device.kind == "cpu" else 16384):
            owners, losses, is_argmax = _score_rows(loaded, batch)
            np.add.at(nats, owners, losses)
            greedy[owners[~is_argmax]] = False
            progress.advance(sum(len(row.ids) for row in batch) / total)
    return nats, greedy


def _rows(spans: Sequence[Span], largest: int) -> Iterator[_PackedRow]:
    """Pack spans into prefix trees of at most `largest` tokens. A longer span gets a row of its own."""
    row, children = _PackedRow(), dict[tuple[int, int], int]()
    for span in spans:
        inputs, path = span.ids[:-1], [-1]
        for token in inputs:
            if (path[-1], token) not in children:
                break
            path.append(children[path[-1], token])
        added = len(inputs) + 1 - len(path)
        if row.ids and added and len(row.ids) + added > largest:
            yield row
            row, children, path = _PackedRow(), {}, [-1]
        for token in inputs[len(path) - 1 :]:
            row.forked |= path[-1] != len(row.ids) - 1
            children[path[-1], token] = len(row.ids)
            row.parents.append(path[-1])
            path.append(len(row.ids))
            row.ids.append(token)
        pairs = zip(path[-span.scored :], span.ids[-span.scored :], strict=True)
        row.scored += [(node, token, span.ending) for node, token in pairs]
    if row.ids:
        yield row


def _batches(rows: list[_PackedRow], tokens: int) -> Iterator[list[_PackedRow]]:
    """Batch rows of similar length, longest first, so that running out of memory happens at once."""
    for forked in (True, False):
        alike = sorted((row for row in rows if row.forked == forked), key=lambda row: -len(row.ids))
        start = 0
        while start < len(alike):
            count = max(1, tokens // len(alike[start].ids))
            yield alike[start : start + count]
            start += count


def _score_rows(loaded: LoadedModel, rows: list[_PackedRow]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return, for each scored token, its ending, its loss, and whether it was the likeliest token."""
    model, where, length = loaded.model, loaded.device.where, len(rows[0].ids)
    ids = torch.tensor([row.ids + [0] * (length - len(row.ids)) for row in rows], device=where)
    if rows[0].forked:
        hidden = model.hidden(ids, tree=Tree.of([row.parents for row in rows], where))
    else:
        hidden = model.hidden(ids)
    scored = sorted(
        (number * length + node, token, ending)
        for number, row in enumerate(rows)
        for node, token, ending in row.scored
    )
    nodes, tokens, endings = np.array(scored).T
    hidden, losses, is_argmax = hidden.flatten(0, 1), [], []
    for start in range(0, len(nodes), size := logit_rows(loaded)):
        # Endings that branch at a node share its logits.
        distinct, index = np.unique(nodes[start : start + size], return_inverse=True)
        log_probs = model.logits(hidden[distinct]).float().log_softmax(-1)
        chosen = log_probs[index, tokens[start : start + size]]
        losses.append(-chosen)
        is_argmax.append(chosen == log_probs.amax(-1)[index])
    return endings, torch.cat(losses).cpu().numpy(), torch.cat(is_argmax).cpu().numpy()
