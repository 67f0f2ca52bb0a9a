"""Preference pairs: packed as conversations are, with both answers after one prompt, and the loss of DPO."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from overnight.config import RunConfig, Settings, as_flags
from overnight.data.cache import TokenCache
from overnight.data.cache.document_types import PREFERENCES
from overnight.data.cache.preferences import encode_pair
from overnight.data.conversations import sides
from overnight.data.layout import STARTS_CONVERSATION
from overnight.data.loader.mixing import WeightedCache
from overnight.data.loader.packing import ConversationStream
from overnight.data.tokenizer.chat import TemplateRefusal
from overnight.errors import OvernightError, shell_command
from overnight.training.datasets.conversations import USUAL_CHAT_BASE, ConversationDataset, marked
from overnight.units import format_amount

if TYPE_CHECKING:
    from overnight.evaluation.preferences import ScoredPairs
    from overnight.evaluation.text import Scorer, ValidationSet
    from overnight.models.device import Device
    from overnight.models.loading import LoadedModel
    from overnight.training.dataloader import Batch
    from overnight.training.losses import Loss

_MOST_EPOCHS, _MOST_STAND_INS = 10, 100


class PreferenceDataset(ConversationDataset):
    documents = PREFERENCES
    overfitting_advice = "Add pairs, or give fewer epochs or a lower training.learning_rate."

    @classmethod
    def check_request(cls, settings: Settings) -> None:
        if settings.base is None:
            words = [*as_flags(settings.data.reading), "--from", USUAL_CHAT_BASE, "--epochs", "1"]
            raise OvernightError(
                f"{settings.data.sources[0]} holds preferences, and DPO needs a model that already answers.",
                f"Name one: {shell_command('overnight', 'train', *words)}\n"
                "To train on the chosen answers alone, add --conversations.",
            )
        super().check_request(settings)
        if settings.training.replay or settings.training.z_loss:
            raise OvernightError(
                "DPO's loss has no place for --replay or training.z_loss.",
                "Leave it out. A higher training.dpo_beta keeps the model closer to its base.",
            )

    @classmethod
    def is_faq(cls, caches: Sequence[TokenCache]) -> None:
        return None

    @staticmethod
    def first_example(cache: TokenCache) -> str:
        chat = cache.tokenizer.require_chat()
        chosen, rejected = map(chat.training_text, sides(cache.manifest.first_conversation or []))
        return (
            f"The first pair, with DPO's loss on what is «marked»:\n{marked(chosen)}\n"
            f"is preferred to\n{marked(['', rejected[1]])}"
        )

    @staticmethod
    def too_long(stream: ConversationStream, cache: TokenCache, config: RunConfig) -> str | None:
        count = sum(packing.dropped for packing in stream.packings)
        for pair in cache.validation_conversations(config.training.valid_bytes):
            with suppress(TemplateRefusal):
                count += len(encode_pair(cache.tokenizer.require_chat(), pair).ids) > config.model.context + 1
        if not count:
            return None
        return (
            f"Left out {format_amount(count, 'pair')} of {', '.join(cache.settings.sources)}: the context of"
            f" {config.model.context:,} tokens is too short for the prompt with both answers."
        )

    @classmethod
    def repetition_warning(cls, config: RunConfig, epochs: float, one_source_repeats: bool) -> str | None:
        if epochs <= _MOST_EPOCHS:
            return None
        return (
            f"The budget covers these pairs about {epochs:,.0f} times. DPO then makes both answers unlikely, and"
            " the model's own get worse. One to three --epochs are usual."
        )

    @classmethod
    def examples_to_recall(cls, caches: Sequence[TokenCache], context: int) -> list[np.ndarray]:
        return []

    def batch(self, batch: Batch) -> Batch:
        return dataclasses.replace(super().batch(batch), paired=True)

    def loss(self, sources: Sequence[WeightedCache], config: RunConfig, device: Device) -> Loss:
        from overnight.training.dpo import DpoLoss

        assert config.training.dpo_beta
        return DpoLoss(config.training.dpo_beta)

    def validation(self, size: int, context: int) -> ValidationSet | None:
        from overnight.evaluation.preferences import ScoredPairs

        return ScoredPairs(self.cache.validation_conversations(size), self.cache.tokenizer, context) or None

    def stand_in(self, config: RunConfig) -> ScoredPairs:
        from overnight.evaluation.preferences import ScoredPairs

        context, stream = config.model.context, self.stream(config.model.context, 0)
        rows = math.ceil(config.training.valid_bytes / self.cache.bytes_per_token / context)
        tokens = stream.read(0, min(rows, stream.sequences_per_epoch)).ravel()
        pairs = [
            each for each in np.split(tokens, np.flatnonzero(tokens & STARTS_CONVERSATION)) if len(each) > 1
        ]
        return ScoredPairs.of_stored(pairs[:_MOST_STAND_INS], self.cache.tokenizer)

    @staticmethod
    def scorer(loaded: LoadedModel) -> Scorer:
        from overnight.evaluation.preferences import PairScorer

        return PairScorer(loaded)
