"""Conversations: whole examples packed into sequences, with a loss on the assistant's answers."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from overnight.config import RunConfig, as_flags
from overnight.data.cache import TokenCache
from overnight.data.cache.document_types import CONVERSATIONS, document_type
from overnight.data.conversations import Conversation, opening
from overnight.data.layout import ID_BITS, NOT_LEARNED, STARTS_CONVERSATION
from overnight.data.loader.faq import is_faq
from overnight.data.loader.mixing import WeightedCache
from overnight.data.loader.packing import ConversationStream, conversation_spans
from overnight.data.tokenizer.pieces import labels
from overnight.errors import shell_command
from overnight.planning.constants import CHAT_CONTEXT_RANGE, CONVERSATIONS_THAT_FIT, USUAL_CHAT_CONTEXT
from overnight.planning.sizes import longest_context
from overnight.reporter import Reporter
from overnight.run import BaseRecord
from overnight.training.datasets.dataset import Dataset
from overnight.units import format_amount

if TYPE_CHECKING:
    from overnight.evaluation.text import Scorer, ValidationSet
    from overnight.models.loading import LoadedModel
    from overnight.training.dataloader import Batch

USUAL_CHAT_BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
_PART_CHARACTERS, _SHOWN_PARTS = 400, 6
_CANDIDATE_BYTES, _QUESTION_CHARACTERS = 20_000, 200
_MOST_EPOCHS = 30


class ConversationDataset(Dataset):
    documents = CONVERSATIONS
    packed = True
    sample_tokens = 64
    overfitting_advice = (
        "That is expected if it is to recite facts. Otherwise add conversations, or give fewer epochs."
    )

    @classmethod
    def keeps_best_weights(cls, config: RunConfig) -> bool:
        """Facts are learned long after the validation score has turned."""
        return config.training.memorize is False

    @classmethod
    def is_faq(cls, caches: Sequence[TokenCache]) -> bool | None:
        return any(map(is_faq, caches))

    @classmethod
    def fitting_context(cls, caches: Sequence[TokenCache], base: BaseRecord | None) -> int:
        """Choose a context that nearly every conversation fits, and that holds a few, so that they pack well."""
        own_caches = [each for each in caches if document_type(each.settings) is cls.documents]
        lengths = np.concatenate([conversation_spans(each)[1] for each in own_caches])
        (shortest, longest), median = CHAT_CONTEXT_RANGE, float(np.median(lengths))
        roomy = max(shortest, 4 * median)
        if base and base.context and base.foreign:
            longest = min(base.context, longest)
        else:  # Our GPT keeps the context that it is tuned with, and can learn a longer one.
            own = (base.context if base else None) or 0
            needed = min(longest, _power_of_two_above(median))
            longest, roomy = max(own, USUAL_CHAT_CONTEXT, needed), max(own, roomy)
        roomy = min(roomy, max(shortest, longest_context(int(lengths.sum()))))
        wanted = max(roomy, float(np.quantile(lengths, CONVERSATIONS_THAT_FIT)))
        return min(longest, _power_of_two_above(wanted))

    def epoch_tokens(self, context: int) -> int:
        return context * self.stream(context, 0).sequences_per_epoch

    def stream(self, context: int, seed: int) -> ConversationStream:
        return ConversationStream(self.cache, context, seed)

    @classmethod
    def describe(cls, caches: Sequence[TokenCache], config: RunConfig, reporter: Reporter) -> None:
        context = config.model.context
        reporter.info(cls.first_example(caches[0]))
        for cache in caches:
            stream = ConversationStream(cache, context, 0)
            packed = sum(len(row) for packing in stream.packings for row in packing.rows)
            reporter.info(
                f"Packed {format_amount(packed, cls.documents.unit)} into"
                f" {format_amount(stream.sequences_per_epoch, 'sequence')}, with {stream.padding_share:.1%} padding."
            )
            if warning := cls.too_long(stream, cache, config):
                reporter.warn(warning)
        if (memorize := config.training.memorize) is not None:
            reporter.info(
                "The answers are facts to learn by heart, as an FAQ's are (training.memorize=true)."
                if memorize
                else "The answers are examples of a manner, and not facts to recite (training.memorize=false)."
            )
        if config.base is None:
            words = [*as_flags(config.data.reading), "--from", USUAL_CHAT_BASE, "--epochs", "3"]
            reporter.warn(
                "A new model must learn the language itself from these conversations. A pretrained base would do"
                f" far better: {shell_command('overnight', 'train', *words)}"
            )

    @staticmethod
    def first_example(cache: TokenCache) -> str:
        parts = cache.tokenizer.require_chat().training_text(cache.manifest.first_conversation or [])
        return f"The first conversation, with the loss on what is «marked»:\n{marked(parts)}"

    @staticmethod
    def too_long(stream: ConversationStream, cache: TokenCache, config: RunConfig) -> str | None:
        cut, dropped = (sum(getattr(each, key) for each in stream.packings) for key in ("cut", "dropped"))
        if not (cut or dropped):
            return None
        return (
            f"The context of {config.model.context:,} tokens is too short for"
            f" {format_amount(cut + dropped, 'conversation')} of {', '.join(cache.settings.sources)}: {cut:,} cut at"
            f" that length, and {dropped:,} dropped, whose first answer begins beyond it."
        )

    @classmethod
    def repetition_warning(cls, config: RunConfig, epochs: float, one_source_repeats: bool) -> str | None:
        if config.base is None or epochs <= _MOST_EPOCHS:
            return None
        outcome = (
            "which gains little, and may overfit"
            if cls.keeps_best_weights(config)
            else "and the last weights are kept: the model will recite them, and forget much else"
        )
        return f"The budget covers these conversations about {epochs:,.0f} times, {outcome}. A few --epochs are usual."

    @classmethod
    def preview(cls, sources: Sequence[WeightedCache]) -> dict[str, Any]:
        """Show the first conversation as it is trained, in place of a batch."""
        cache = sources[0].cache
        messages = cache.manifest.first_conversation or []
        rows = cache.tokenizer.require_chat().training_ids([messages])
        ids = np.concatenate([row.ids for row in rows]).tolist()
        return {
            "conversations": sum(each.cache.documents for each in sources),
            "first_conversation": {
                "messages": messages,
                "text": cls.first_example(cache),
                "ids": ids,
                "labels": labels(cache.tokenizer, ids),
                "learned": np.concatenate([row.learned for row in rows]).tolist(),
            },
            "batch": [],
            "examples": [],
        }

    def sample_prompts(self, prompt: str) -> list[Conversation]:
        """Return `training.prompt`, or else the two shortest of the first validation prompts."""
        if prompt:
            return [[{"role": "user", "content": prompt}]]
        conversations = list(self.cache.validation_conversations(_CANDIDATE_BYTES)) or [
            self.cache.manifest.first_conversation or []
        ]
        prompts = {str(opening(each)): opening(each) for each in conversations if each}
        return [prompts[key] for key in sorted(prompts, key=len)[:2]]

    @classmethod
    def examples_to_recall(cls, caches: Sequence[TokenCache], context: int) -> list[np.ndarray]:
        """Return every conversation, if they are too few to hold any out."""
        if sum(cache.documents for cache in caches) >= cls.documents.fewest_to_split:
            return []
        streams = [ConversationStream(cache, context, seed=0) for cache in caches]
        tokens = np.concatenate([each.read(0, each.sequences_per_epoch).ravel() for each in streams])
        return [
            each for each in np.split(tokens, np.flatnonzero(tokens & STARTS_CONVERSATION)) if len(each) > 1
        ]

    def batch(self, batch: Batch) -> Batch:
        """Turn the tokens' flags into the loss mask and the starts of the conversations."""
        from overnight.training.dataloader import IGNORE_INDEX

        starts = (batch.inputs & STARTS_CONVERSATION).bool()
        starts[:, 1:] = starts[:, 1:] & ~starts[:, :-1]  # Padding counts as one conversation.
        targets = batch.targets.masked_fill(batch.targets >= NOT_LEARNED, IGNORE_INDEX)
        return dataclasses.replace(batch, inputs=batch.inputs & ID_BITS, targets=targets, starts=starts)

    def validation(self, size: int, context: int) -> ValidationSet | None:
        from overnight.evaluation.conversations import ScoredConversations

        return (
            ScoredConversations(self.cache.validation_conversations(size), self.cache.tokenizer, context)
            or None
        )

    @staticmethod
    def scorer(loaded: LoadedModel) -> Scorer:
        from overnight.evaluation.conversations import ConversationScorer

        return ConversationScorer(loaded)

    def sample(self, loaded: LoadedModel, prompts: list[Conversation], tokens: int, config: RunConfig) -> str:
        """Return greedy answers, each after its question. An answer that has not ended trails off."""
        from overnight.models.answering import PromptTooLong, Reply
        from overnight.models.engine import Engine
        from overnight.models.generation import Sampling

        shown = []
        for prompt in prompts:
            try:
                reply = Reply(Engine(loaded), prompt, Sampling(tokens, temperature=0))
                answer = "".join(reply) + ("" if reply.finish_reason == "stop" else "...")
            except PromptTooLong:
                answer = "(The prompt fills the context.)"
            question = "" if config.training.prompt else prompt[-1]["content"]
            if len(question) > _QUESTION_CHARACTERS:
                question = f"{question[:_QUESTION_CHARACTERS]}..."
            shown.append(f"{question}\n→ {answer}")
        return "\n\n".join(shown)


def _power_of_two_above(length: float) -> int:
    return 2 ** math.ceil(math.log2(length))


def marked(parts: list[str]) -> str:
    """Show a conversation in the template's words, with what is learned in «guillemets», and long parts cut."""
    half, shown = _PART_CHARACTERS // 2, []
    for number, part in enumerate(parts[:_SHOWN_PARTS]):
        if len(part) > _PART_CHARACTERS + 40:
            part = f"{part[:half]} [... {len(part) - 2 * half:,} characters ...] {part[-half:]}"
        shown.append(f"«{part}»" if number % 2 else part)
    if more := len(parts[_SHOWN_PARTS + 1 :: 2]):
        shown.append(f"\n[... {format_amount(more, 'more answer')}]")
    return "".join(shown).rstrip()
