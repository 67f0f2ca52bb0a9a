"""What differs in a cache of conversations: the validation split is by prompt, and tokens carry flags."""

import math
from array import array
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from overnight.config import DataSettings
from overnight.data.cache.validation import ValidationSplit, requested_bytes, split_from
from overnight.data.conversations import Conversation, from_document, prompt_digest
from overnight.data.documents import DocumentBatch
from overnight.data.layout import NOT_LEARNED, STARTS_CONVERSATION
from overnight.data.tokenizer import Tokenizer
from overnight.data.tokenizer.chat import Encoded, TemplateRefusal
from overnight.data.tokenizer.examples import Example, is_learned
from overnight.errors import OvernightError
from overnight.reporter import Reporter
from overnight.units import format_amount

# What is held out is never learned, and in a list of facts every row counts.
_VALID_SHARE, _MOST_VALID_CONVERSATIONS, _FEWEST_TO_SPLIT = 0.05, 1000, 5
_FEWEST_VALID_PAIRS = 20  # An accuracy of fewer says little.
# Examples that repeat their history can be far longer than a batch, and encoding takes much memory.
_CHARACTERS_AT_ONCE = 4_000_000


def split_by_prompt(
    read: Callable[[], Iterable[DocumentBatch]], settings: DataSettings, path: Path, reporter: Reporter
) -> ValidationSplit:
    """Hold out the prompts with the lowest hashes, each with all of its conversations."""
    groups: dict[int, tuple[int, int]] = {}  # By prompt, the conversations and their bytes.
    prompts = array("Q")
    for text in (text for batch in read() for text in batch.texts):
        prompts.append(prompt := prompt_digest(from_document(text)))
        count, size = groups.get(prompt, (0, 0))
        groups[prompt] = count + 1, size + len(text)
    conversations, total = map(sum, zip(*groups.values(), strict=True))
    requested = requested_bytes(settings, total)
    if requested is not None and requested >= total:
        raise OvernightError("data.valid_size leaves no conversation to train on.", "Give a smaller size.")
    by_default = min(math.floor(_VALID_SHARE * conversations), _MOST_VALID_CONVERSATIONS)
    if settings.has_preferences:
        by_default = max(by_default, min(_FEWEST_VALID_PAIRS, conversations // 10))
    room, chosen = requested or by_default, set()
    for prompt, (count, size) in sorted(groups.items()):
        if (cost := size if requested else count) <= room:
            chosen.add(prompt)
            room -= cost
    if not chosen and len(groups) >= (2 if requested else _FEWEST_TO_SPLIT):
        chosen.add(min(groups, key=lambda prompt: (groups[prompt][0], prompt)))
    texts = (text for batch in read() for text in batch.texts)
    held = sorted(pair for pair in zip(prompts, texts, strict=True) if pair[0] in chosen)
    if held and not requested:
        unit = "pairs" if settings.has_preferences else "conversations"
        reporter.info(
            f"{len(held):,} of {conversations:,} {unit} are held out for validation, and so never learned."
            " To train on all: --set data.valid_size=0"
        )
    return split_from([DocumentBatch([text for _, text in held])], path)


class ConversationEncoder:
    """An `Encoder` of documents that are conversations. One that is left out has no tokens."""

    def __init__(self, tokenizer: Tokenizer, validation: Iterable[str] = ()) -> None:
        self._chat = tokenizer.require_chat()
        self._held_out = {prompt_digest(from_document(text)) for text in validation}
        # Several threads encode, and appending is safe among them.
        self._refusals: list[TemplateRefusal] = []
        self._overlaps: list[int] = []
        self._late_answers: list[int] = []
        self._system_prompts: list[int] = []

    def __call__(self, texts: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
        conversations = {number: from_document(text) for number, text in enumerate(texts) if text}
        kept = {n: each for n, each in conversations.items() if not self._is_held_out(each)}
        self._overlaps.append(len(conversations) - len(kept))
        if self._chat.drops_system_prompt:
            self._system_prompts.append(sum(each[0]["role"] == "system" for each in kept.values()))
        tokens, counts = [np.empty(0, np.uint32)], np.zeros(len(texts), np.int64)
        for numbers, examples in self._groups(kept):
            encoded = self._encode(examples)
            flagged, lengths = _flagged([row for rows in encoded for row in rows])
            tokens.append(flagged)
            np.add.at(counts, [n for n, rows in zip(numbers, encoded, strict=True) for _ in rows], lengths)
        return np.concatenate(tokens), counts

    def _is_held_out(self, conversation: Conversation) -> bool:
        return bool(self._held_out) and prompt_digest(conversation) in self._held_out

    def _groups(self, conversations: dict[int, Conversation]) -> Iterator[tuple[list[int], list[Example]]]:
        """Yield examples to encode together, and for each the number of its conversation."""
        numbers, group, size = list[int](), list[Example](), 0
        for number, conversation in conversations.items():
            examples = self._examples(conversation)
            numbers += [number] * len(examples)
            group += examples
            if (size := size + sum(map(len, chain.from_iterable(examples)))) > _CHARACTERS_AT_ONCE:
                yield numbers, group
                numbers, group, size = [], [], 0
        if group:
            yield numbers, group

    def _encode(self, examples: list[Example]) -> list[list[Encoded]]:
        return self._chat.encode(examples)

    def _examples(self, conversation: Conversation) -> list[Example]:
        try:
            examples = self._chat.examples(conversation)
        except TemplateRefusal as refusal:
            self._refusals.append(refusal)
            return []
        if late := sum(map(is_learned, conversation)) - sum(len(parts) // 2 for parts in examples):
            self._late_answers.append(late)
        return examples

    def report(self, reporter: Reporter, any_taken: bool) -> list[str]:
        """Warn of the conversations that were left out, and return the warnings."""
        if self._refusals and not any_taken:
            raise self._refusals[0]
        warnings = []
        if self._refusals:
            amount = format_amount(len(self._refusals), "conversation")
            warnings.append(f"Skipped {amount}. {self._refusals[0].cause}")
        if overlap := sum(self._overlaps):
            amount = format_amount(overlap, "conversation")
            warnings.append(f"Left out {amount} whose prompt the validation text has too.")
        if late := sum(self._late_answers):
            warnings.append(
                f"Left out {format_amount(late, 'answer')} at the end of"
                f" {format_amount(len(self._late_answers), 'very long conversation')}: with this chat template,"
                " each answer repeats all that came before it. Cut such conversations into shorter ones."
            )
        if unread := sum(self._system_prompts):
            warnings.append(
                f"Left out the system prompt of {format_amount(unread, 'conversation')}: this model's chat"
                " template has no place for one. If the answers depend on it, put it in the question."
            )
        for warning in warnings:
            reporter.warn(warning)
        return warnings

    def is_taken(self, conversation: Conversation) -> bool:
        return bool(self._examples(conversation))


def _flagged(rows: list[Encoded]) -> tuple[np.ndarray, list[int]]:
    """Return the rows end to end, and their lengths. Each is cut after the last token that is learned."""
    lengths = [row.learned.tobytes().rfind(True) + 1 for row in rows]
    kept = [(row.ids[:end], row.learned[:end]) for row, end in zip(rows, lengths, strict=True) if end]
    if not kept:
        return np.empty(0, np.uint32), lengths
    ids, learned = map(np.concatenate, zip(*kept, strict=True))
    tokens = ids.astype(np.uint32)
    tokens[~learned] |= NOT_LEARNED
    tokens[np.cumsum([0, *filter(None, lengths)])[:-1]] |= STARTS_CONVERSATION | NOT_LEARNED
    return tokens, lengths
