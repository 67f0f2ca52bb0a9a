"""How unlikely a model finds the ends of short texts.

Texts that begin alike go into one row as a tree, so what they share is computed once. Rows are batched by
length, and logits are taken only where a token is scored.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from overnight.evaluation.arithmetic import logit_rows, scoring
from overnight.models.interface import Tree
from overnight.models.loading import LoadedModel
from overnight.reporter import Task

# A tree's mask and attention grow with the square of its size.
_LARGEST_TREE = 1024


@dataclass(frozen=True)
class Span:
    ids: list[int]  # At most one more than the model's context.
    scored: int  # How many of the last ids.
    ending: int  # The number of the result that it adds to.


@dataclass
class _Row:
    ids: list[int] = field(default_factory=list)
    parents: list[int] = field(default_factory=list)
    # For each scored token: the node before it, the token, and its ending.
    scored: list[tuple[int, int, int]] = field(default_factory=list)
    forked: bool = False


def score_spans(
    loaded: LoadedModel, groups: Iterable[Sequence[Span]], endings: int, progress: Task
) -> tuple[np.ndarray, np.ndarray]:
    """For each ending, its loss in nats, and whether each of its tokens was the model's first choice."""
    largest = min(loaded.model.largest_tree, _LARGEST_TREE)
    rows = [row for spans in groups for row in _rows(spans, largest)]
    total = sum(len(row.ids) for row in rows)
    nats, greedy = np.zeros(endings), np.ones(endings, dtype=bool)
    with scoring(loaded.device):
        for batch in _batches(rows, 1024 if loaded.device.kind == "cpu" else 16384):
            owners, losses, is_first = _score_rows(loaded, batch)
            np.add.at(nats, owners, losses)
            greedy[owners[~is_first]] = False
            progress.advance(sum(len(row.ids) for row in batch) / total)
    return nats, greedy


def _rows(spans: Sequence[Span], largest: int) -> Iterator[_Row]:
    row, children = _Row(), dict[tuple[int, int], int]()
    for span in spans:
        inputs, path = span.ids[:-1], [-1]
        for token in inputs:
            if (path[-1], token) not in children:
                break
            path.append(children[path[-1], token])
        added = len(inputs) + 1 - len(path)
        if row.ids and added and len(row.ids) + added > largest:
            yield row
            row, children, path = _Row(), {}, [-1]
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


def _batches(rows: list[_Row], tokens: int) -> Iterator[list[_Row]]:
    """The longest come first, so that a lack of memory shows at once."""
    for forked in (True, False):
        alike = sorted((row for row in rows if row.forked == forked), key=lambda row: -len(row.ids))
        start = 0
        while start < len(alike):
            count = max(1, tokens // len(alike[start].ids))
            yield alike[start : start + count]
            start += count


def _score_rows(loaded: LoadedModel, rows: list[_Row]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    model, where, length = loaded.model, loaded.device.where, len(rows[0].ids)
    ids = torch.tensor([row.ids + [0] * (length - len(row.ids)) for row in rows], device=where)
    if rows[0].forked:
        hidden = model.tree_hidden(ids, Tree.of([row.parents for row in rows], where))
    else:
        hidden = model.hidden(ids)
    scored = sorted(
        (number * length + node, token, ending)
        for number, row in enumerate(rows)
        for node, token, ending in row.scored
    )
    nodes, tokens, endings = np.array(scored).T
    hidden, losses, is_first = hidden.flatten(0, 1), [], []
    for start in range(0, len(nodes), size := logit_rows(loaded)):
        # Endings that part at a node share its logits.
        distinct, index = np.unique(nodes[start : start + size], return_inverse=True)
        log_chances = model.logits(hidden[distinct]).float().log_softmax(-1)
        chosen = log_chances[index, tokens[start : start + size]]
        losses.append(-chosen)
        is_first.append(chosen == log_chances.amax(-1)[index])
    return endings, torch.cat(losses).cpu().numpy(), torch.cat(is_first).cpu().numpy()
