"""How likely a model finds the two answers of a pair, and the loss of DPO (Rafailov et al. 2023)."""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from overnight.data.cache.preferences import encode_pair
from overnight.data.conversations import Conversation
from overnight.data.layout import ID_BITS, NOT_LEARNED
from overnight.data.tokenizer import Tokenizer
from overnight.evaluation.conversations import ConversationScorer, Row, ScoredConversations, row_of
from overnight.evaluation.inference import UNSCORED
from overnight.evaluation.results import Result, mean_and_error
from overnight.evaluation.text import TextScore
from overnight.models.branches import answer_starts, branched_hidden
from overnight.models.interface import LanguageModel
from overnight.models.loading import LoadedModel


class Pairs(NamedTuple):
    """Each tensor is [rows, time]. The tokens lie as `data.cache.preferences` says."""

    inputs: Tensor
    targets: Tensor
    starts: Tensor

    def log_probs(self, model: LanguageModel, hidden: Tensor | None = None) -> Tensor:
        """Return the log-probability of each answer, as [pairs, 2]. Only an answer's tokens get logits."""
        mask = self.targets != UNSCORED
        if hidden is None:
            hidden = branched_hidden(model, self.inputs, self.starts, mask, None, self.inputs.is_cpu)

        def of_tokens(states: Tensor, ids: Tensor) -> Tensor:
            return -F.cross_entropy(
                model.logits(states).float(), ids, ignore_index=UNSCORED, reduction="none"
            )

        taken = mask.flatten().clone()
        taken[0] = True  # A rank that has only padding must still give every weight a gradient.
        size = max(256, (2**21 if hidden.is_cpu else 2**26) // model.vocab_size)
        states, ids = hidden.flatten(0, 1)[taken].split(size), self.targets.flatten()[taken].split(size)
        # A token's gradient waits for the rest of its pair. Its logits are made again then, and not kept.
        *earlier, last = zip(states, ids, strict=True)
        chunks = [
            checkpoint(of_tokens, *each, use_reentrant=False, preserve_rng_state=False) for each in earlier
        ]
        tokens = torch.cat([*chunks, of_tokens(*last)])
        return self.by_answer(torch.zeros_like(taken, dtype=torch.float32).masked_scatter(taken, tokens))

    def by_answer(self, values: Tensor) -> Tensor:
        """Sum the tokens' values, which are 0 outside the answers, as [pairs, 2]. `index_add` has no fixed order."""
        answers = answer_starts(self.targets != UNSCORED).flatten().cumsum(0)
        numbers = torch.arange(1, int(answers[-1]) + 1, device=answers.device)
        return values.flatten().where(answers == numbers[:, None], 0).sum(1).view(-1, 2)

    def digests(self) -> list[int]:
        """Name each pair by its tokens, so that the name holds in any batch, order or cache."""
        tokens, digests = torch.stack([self.inputs, self.targets], -1).cpu().numpy(), []
        for row, starts in zip(tokens, self.starts.cpu().numpy(), strict=True):
            for pair in np.split(row, np.flatnonzero(starts)):
                if len(scored := np.flatnonzero(pair[:, 1] != UNSCORED)):
                    digest = hashlib.blake2b(pair[: scored[-1] + 1].tobytes(), digest_size=8).digest()
                    digests.append(int.from_bytes(digest, "little", signed=True))
        return digests


def margins_of(log_probs: Tensor) -> Tensor:
    return log_probs[:, 0] - log_probs[:, 1]


@dataclass
class Reference:
    """All that DPO needs of its reference model is one number for each pair: chosen less rejected."""

    beta: float
    margins: dict[int, float] = field(default_factory=dict)
    """These are by the pair's digest."""

    def rewards(self, pairs: Pairs, log_probs: Tensor) -> Tensor:
        """Return each pair's margin of implicit rewards."""
        reference = log_probs.new_tensor([self.margins[digest] for digest in pairs.digests()])
        return self.beta * (margins_of(log_probs) - reference)


def dpo_loss(rewards: Tensor) -> Tensor:
    return -F.logsigmoid(rewards).sum()


@dataclass(frozen=True)
class PairScore(TextScore):
    """The nats, tokens and bytes are those of the chosen answers."""

    pairs: int = 0
    ranked_right: float = 0
    """The pairs whose chosen answer has the higher log-probability per token. A sum would favour the shorter."""
    rewarded_right: float = 0
    """The pairs whose chosen answer has gained on the rejected one since the reference."""
    summed_loss: float = 0

    @classmethod
    def mixed(cls, scores: Sequence[TextScore], shares: Sequence[float]) -> TextScore:
        """Every pair counts once, so that the accuracy stays a count."""
        return sum(scores[1:], scores[0])

    @property
    def loss(self) -> float:
        return self.summed_loss / self.pairs

    @property
    def accuracy(self) -> float:
        return self.ranked_right / self.pairs


class ScoredPairs(ScoredConversations):
    """Each pair has a row. One that the context does not hold is left out."""

    reference: Reference | None = None

    @classmethod
    def of_stored(cls, examples: Iterable[np.ndarray], tokenizer: Tokenizer) -> Self:
        """Take pairs as a cache holds their tokens."""
        scored = cls([], tokenizer, 0)
        scored._keep([row_of(each & ID_BITS, each < NOT_LEARNED) for each in examples])
        return scored

    @staticmethod
    def _rows_of(conversation: Conversation, tokenizer: Tokenizer, context: int) -> Iterator[Row]:
        ids, learned = encode_pair(chat := tokenizer.require_chat(), conversation)
        if len(ids) <= context + 1:
            chosen = np.split(ids, np.flatnonzero(np.diff(learned)) + 1)[1]
            reply = tokenizer.decode(chosen[~np.isin(chosen, chat.end_ids)])
            yield row_of(ids, learned, reply)

    @property
    def positions(self) -> int:
        """The tokens that the model reads, with the prompts'."""
        return sum(len(row.inputs) for row in self._rows)

    def batches(self, model: LanguageModel, part: int, parts: int) -> Iterator[Pairs]:
        for inputs, targets in self._passes(model, part, parts):
            starts = (torch.arange(inputs.size(1)) == 0).expand_as(inputs)
            yield Pairs(*(each.to(model.device) for each in (inputs, targets, starts)))

    @torch.no_grad()
    def evaluate(
        self, loaded: LoadedModel, part: int = 0, parts: int = 1, total: Callable[[float], float] = float
    ) -> PairScore:
        sums = []
        for pairs in self.batches(loaded.model, part, parts):
            with loaded.device.autocast():
                log_probs = pairs.log_probs(loaded.model)
            lengths = pairs.by_answer((pairs.targets != UNSCORED).float())
            right = (margins_of(log_probs / lengths) > 0).sum()
            rewards = self.reference.rewards(pairs, log_probs) if self.reference else torch.zeros(0)
            chosen = -log_probs[:, 0].sum(), lengths[:, 0].sum()
            sums.append([float(each) for each in (*chosen, right, (rewards > 0).sum(), dpo_loss(rewards))])
        nats, tokens, *of_pairs = (total(math.fsum(each)) for each in zip(*sums, strict=True))
        return PairScore(nats, int(tokens), self.bytes, self.characters, len(self), *of_pairs)


class PairScorer(ConversationScorer):
    """DPO's loss needs a run's reference, so any model gets the accuracy and the bits of the chosen answers."""

    scored = ScoredPairs
    unscored = "that its context does not hold"
    score: PairScore

    def __init__(self, loaded: LoadedModel) -> None:
        super().__init__(loaded)
        self.score = PairScore(0.0, 0, 0, 0)

    def results(self, model: str, task: str) -> Iterator[Result]:
        yield from (row for row in super().results(model, task) if row.metric != "loss")
        accuracy, error = mean_and_error(np.arange(self.score.pairs) < self.score.ranked_right)
        yield Result(model, task, "preference_accuracy", accuracy, error, self.score.pairs, chance=0.5)
