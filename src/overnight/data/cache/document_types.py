"""A document type says how a cache stores and compares its documents. A dataset says how a run trains on them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from overnight.config import DataSettings
from overnight.data import conversations
from overnight.data.cache.conversations import ConversationEncoder
from overnight.data.cache.preferences import PairEncoder
from overnight.data.documents import DocumentBatch
from overnight.data.tokenizer import Tokenizer


@dataclass(frozen=True)
class DocumentType:
    name: str
    unit: str
    """What messages call one document."""
    divisible: bool
    """Whether a part of a document can stand alone: be held out, be scored or be cut at a limit."""
    chat_encoder: type[ConversationEncoder] | None = None
    """What encodes it through a chat template. Such tokens carry the flags of `data.layout`."""
    said: Callable[[bytes], bytes] = bytes
    """A stored document's own words, by which it is compared with others."""
    scored: Callable[[bytes], bytes] = bytes
    """The words that a validation score is about."""
    asked: Callable[[bytes], str] | None = None
    """A document's prompt. Two documents that are asked different things are not duplicates."""
    written: Callable[[bytes], bytes] | None = None
    """The text that a tokenizer is learned from, where that is not the stored document."""
    fewest_to_split: int = 0
    """Of fewer documents than this, none is held out unless that is asked for."""

    @property
    def uses_template(self) -> bool:
        return self.chat_encoder is not None

    def prose(self, batch: DocumentBatch) -> DocumentBatch:
        """Return the text that a tokenizer is learned from, under the documents' own digests."""
        if self.written is None:
            return batch
        return DocumentBatch(list(map(self.written, batch.texts)), kind=batch.kind, _digests=batch.digests)

    def tokenizer(self, tokenizer: Tokenizer) -> Tokenizer:
        return tokenizer.for_chat() if self.uses_template else tokenizer


TEXT = DocumentType("text", "document", divisible=True)
CONVERSATIONS = DocumentType(
    "conversations",
    "conversation",
    divisible=False,
    chat_encoder=ConversationEncoder,
    said=conversations.said,
    scored=conversations.answers,
    asked=conversations.questions,
    written=conversations.as_prose,
    fewest_to_split=1000,
)
# A preference should carry over to new prompts, so a split is worth its cost sooner than in a list of facts.
PREFERENCES = replace(
    CONVERSATIONS,
    name="preferences",
    unit="pair",
    chat_encoder=PairEncoder,
    scored=conversations.said,
    fewest_to_split=200,
)


def document_type(settings: DataSettings) -> DocumentType:
    if settings.has_preferences:
        return PREFERENCES
    return CONVERSATIONS if settings.conversations else TEXT
