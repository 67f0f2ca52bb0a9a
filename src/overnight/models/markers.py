"""The rows of the embedding and the head for a chat template's markers, which a base model has never trained."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from overnight.data.tokenizer import Tokenizer
from overnight.data.tokenizer.chat import TURN_END, TURN_START
from overnight.models.gpt import GPT
from overnight.models.interface import LanguageModel
from overnight.models.pretrained import Pretrained


def token_tables(model: LanguageModel) -> tuple[Any, Any]:
    """Return the modules of the embedding and the head, which may be one or share a weight."""
    if isinstance(model, Pretrained):
        return model.model.get_input_embeddings(), model.model.get_output_embeddings()
    assert isinstance(model, GPT)
    return model.embedding, model.embedding if model.head is None else model.head


@torch.no_grad()
def start_markers(model: LanguageModel, tokenizer: Tokenizer) -> None:
    """Give ChatML's markers their rows, and start them from tokens of a like meaning.

    Pretraining taught the model at most never to write them. Now they are read like a line break, and an
    answer's end is predicted like a text's.
    """
    start, end = (tokenizer.backend.token_to_id(marker) or 0 for marker in (TURN_START, TURN_END))
    if isinstance(model, Pretrained) and max(start, end) >= model.vocab_size:
        model.vocab_size = max(start, end) + 1
        model.model.resize_token_embeddings(model.vocab_size, mean_resizing=False)
    embedding, head = (table.weight for table in token_tables(model))
    line_break = tokenizer.encode("\n")[-1]
    ending = line_break if tokenizer.eot_id is None else tokenizer.eot_id
    head[start] = head.mean(0)
    if head is embedding:
        head[end] = (head[ending] + head[line_break]) / 2
    else:
        head[end] = head[ending]
        embedding[start] = embedding[end] = embedding[line_break]


class _Rows(nn.Module):
    """Stands in for some rows of a frozen table."""

    ids: Tensor

    def __init__(self, table: Tensor, ids: list[int]) -> None:
        super().__init__()
        self.register_buffer("ids", torch.tensor(ids), persistent=False)
        self.rows = nn.Parameter(table.detach()[ids].float())

    def forward(self, table: Tensor) -> Tensor:
        return table.index_copy(0, self.ids, self.rows.to(table.dtype))


def unfreeze_rows(model: LanguageModel, ids: list[int]) -> None:
    """Have these rows train beside the adapters. Tied tables share theirs."""
    tables = {table: table.weight for table in token_tables(model)}
    rows = {weight: _Rows(weight, ids) for weight in tables.values()}
    for table, weight in tables.items():
        parametrize.register_parametrization(table, "weight", rows[weight], unsafe=True)


def merge_rows(model: LanguageModel) -> None:
    for table in token_tables(model):
        if parametrize.is_parametrized(table, "weight"):
            parametrize.remove_parametrizations(table, "weight")
