"""Documents and a chat model make an assistant. This opens such a request, before any question is written."""

import dataclasses
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from overnight.addresses import is_address
from overnight.config import SETTINGS, DataSettings, Settings
from overnight.data.cache import is_cache
from overnight.data.formats.conversations import holds
from overnight.data.formats.kinds import MARKDOWN, PAGES, TABLES, is_code, kind_of, suffix_of
from overnight.data.sources.corpus import find_sources
from overnight.data.sources.estimate import estimate_text_bytes
from overnight.data.sources.reading import Reading, opened
from overnight.data.sources.written import is_written_by_teacher
from overnight.data.tokenizer import Tokenizer
from overnight.errors import OvernightError
from overnight.planning import constants
from overnight.planning.facts import CorpusStats, Documents, Facts
from overnight.planning.speed import FASTEST, Machine
from overnight.planning.stages import Stage, plan_stages
from overnight.reporter import Reporter, SilentReporter
from overnight.run import BaseRecord
from overnight.setup.base_config import read_outline
from overnight.setup.inheritance import Outline, is_chat_model, refuse_long_context, with_base
from overnight.setup.mixture import Mixture
from overnight.teaching.opening import check_teacher
from overnight.teaching.passages import Passage
from overnight.teaching.reading import MOST_BYTES, read_passages, resolve_documents
from overnight.training.datasets.conversations import ConversationDataset

# Every passage is trained on, once for each of its questions. These settings would have it otherwise.
_FOR_BARE_TEXT = (
    "weights",
    "valid",
    "valid_size",
    "lines",
    "parse_special",
    "dedup",
    "max_bytes",
    "train_tokens",
)
_REFERENCE_FORMATS = (*MARKDOWN, *PAGES, "pdf", "docx", "rst", "adoc")
_SAMPLED_PASSAGES = 500
_DOCUMENTS_BESIDE_AN_FAQ = 0.25  # Of its size.


@dataclass(frozen=True)
class OpenDocuments:
    settings: Settings
    base: BaseRecord
    name: str
    passages: Sequence[Passage]
    text: CorpusStats
    documents: Documents

    @property
    def facts(self) -> Facts:
        return Facts(self.settings, self.text, self.base, documents=self.documents)

    def first_plan(self, machine: Machine = FASTEST) -> list[Stage]:
        return plan_stages(self.facts, machine, self.settings.budget.time or 0)

    def counted(self, machine: Machine = FASTEST) -> Facts:
        """The passages have been counted, and the questions are yet to be written."""
        return self.facts


def makes_assistant(asked: Settings, base: Outline, reporter: Reporter) -> bool:
    """Tell whether questions are to be written. A teacher that would write none is refused."""
    data, wants_teacher = asked.data, bool(asked.teaching.model_dump(exclude_none=True))
    if not data.sources or data.conversations is False or asked.later:
        return False  # The settings themselves refuse a teacher here.
    if not is_chat_model(Tokenizer.named(base.tokenizer)):
        why = f"{base.name.partition('@')[0]} is no chat model, so it is trained on the bare text"
    elif any(is_cache(Path(source).expanduser()) for source in data.sources):
        why = "a prepared cache holds tokens, not documents"
    elif data.assistant:
        why = "--assistant imitates someone in a log"
    elif data.has_preferences:
        why = "the sources hold preferences"
    elif data.conversations and not wants_teacher:
        return False
    elif (kind := _main_kind(data, SilentReporter(reporter))) in ("documents", "conversations"):
        return wants_teacher or kind == "documents"
    elif kind == "code":
        if not wants_teacher:
            reporter.info(
                "Source code is trained on as bare text. To have questions written about it, add --teacher."
            )
        return wants_teacher
    else:
        why = "the sources hold neither documents nor an FAQ"
    if wants_teacher:
        raise OvernightError(f"A teacher would have nothing to do: {why}.", "Leave out --teacher.")
    return False


def _main_kind(data: DataSettings, reporter: Reporter) -> str | None:
    """Say what the files mostly hold. Records that are neither text nor conversations get the usual reader's error."""
    sources, _, data = find_sources(data, reporter)
    if known := [source.conversations for source in sources if source.conversations is not None]:
        return "conversations" if any(known) else "documents"
    files = sorted(((file, each) for each in sources for file in each.files), key=lambda pair: -pair[0].size)
    # Questions that were written earlier may lie beside their documents.
    own = (pair for pair in files if not (pair[0].in_folder and is_written_by_teacher(pair[0])))
    file, source = next(own, files[0])
    if 2 * sum(each.size for each, _ in files if is_code(each.name)) > sum(each.size for each, _ in files):
        return "code"
    # An FAQ may be the largest file of a handbook, and a data set may have a note beside it.
    prose = sum(each.size for each, _ in files if _is_document(each.name))
    has_documents = not data.conversations and prose > _DOCUMENTS_BESIDE_AN_FAQ * file.size
    if file.extractor or file.ours or kind_of(file.name) == "source" or data.text_field or data.lines:
        return "documents"
    with suppress(OSError, OvernightError), Reading([source], data, reporter) as reading:
        with reading.downloads.open(file, in_part=source.streamed) if file.url else reading.open(file) as raw:
            if kind := holds(opened(file, raw, data)):
                if kind == "conversations" and has_documents:
                    return "documents"
                return "conversations" if data.conversations is True and kind == "preferences" else kind
        if kind_of(file.name) in set(TABLES) - {"csv"}:
            estimate_text_bytes([source], data)
        return "documents"
    return None


def _is_document(name: str) -> bool:
    is_card = Path(name).stem.lower() in ("readme", "license", "licence")
    return suffix_of(name) in (*_REFERENCE_FORMATS, "txt") and not is_card


def is_for_reference(mixture: Mixture) -> bool:
    """Tell whether a text is mostly in the formats of manuals and notes, which people ask about and do not continue."""
    data = mixture.settings.data
    if mixture.prepared or mixture.streamed or data.conversations or _for_bare_text(data):
        return False
    corpus = mixture.own[0].corpus
    files = [file for source in corpus.sources for file in source.files]
    size = sum(file.size for file in files if suffix_of(file.name) in _REFERENCE_FORMATS)
    return corpus.text_bytes <= MOST_BYTES / 2 and 2 * size > sum(file.size for file in files)


def _for_bare_text(data: DataSettings) -> list[str]:
    return [f"data.{name}" for name in _FOR_BARE_TEXT if getattr(data, name)]


def open_documents(asked: Settings, outline: Outline, reporter: Reporter) -> OpenDocuments:
    for key in _for_bare_text(asked.data):
        raise OvernightError(
            "With a chat model, documents make an assistant, which has no use for"
            f" {next(iter(SETTINGS[key].flags), key)}.",
            "Leave it out, or train on the bare text with --as-text.",
        )
    ConversationDataset.check_request(asked)
    settings, teacher = with_base(asked, outline, Tokenizer.named(outline.tokenizer)), asked.teaching.teacher
    refuse_long_context(settings, outline, packed=True)
    check_teacher(teacher or outline.name, asked.teaching.model)
    if teacher and not is_address(teacher):
        own = read_outline(teacher)
        if not is_chat_model(Tokenizer.named(own.tokenizer)):
            raise OvernightError(
                f"{teacher} is no chat model.", "Give --teacher one that is, or leave it out."
            )
        teacher = own.name
    settings = settings.replace(teaching=asked.teaching.replace(teacher=teacher or outline.name))
    return reopen_documents(settings, dataclasses.replace(outline.record, context=outline.context), reporter)


def reopen_documents(settings: Settings, base: BaseRecord, reporter: Reporter) -> OpenDocuments:
    corpus = resolve_documents(settings.data, reporter)
    passages, settings = read_passages(corpus, reporter), settings.replace(data=corpus.absolute)
    tokenizer = Tokenizer.named(str(settings.data.tokenizer))
    sample = [*passages[:: math.ceil(len(passages) / _SAMPLED_PASSAGES)]]
    longest = max(passages, key=lambda each: len(f"{each.question}{each.text}".encode()))
    answer_tokens = sum(len(tokenizer.backend.encode(each.text)) for each in sample) / len(sample)
    per_token = sum(len(each.text.encode()) for each in sample) / len(sample) / max(1, answer_tokens)
    empty = [{"role": "user", "content": "?"}, {"role": "assistant", "content": "."}]
    asking = len(tokenizer.require_chat().training_ids([empty])[0].ids) + constants.QUESTION_BYTES / per_token
    needed = 2 * asking + len(tokenizer.backend.encode(f"{longest.question}{longest.text}"))
    usual = constants.ASSISTANT_CONTEXT // (2 if len(passages) < constants.FEW_PASSAGES else 1)
    context = max(usual, 2 ** math.ceil(math.log2(needed)))
    context = min(context, base.context or context) if base.foreign else max(context, base.context or 0)
    teacher = _parameters(str(settings.teaching.teacher), settings, base)
    documents = Documents(len(passages), asking, answer_tokens, context, teacher)
    size = sum(len(each.text.encode()) for each in passages)
    text = CorpusStats(size, tokenizer.vocab_size, per_token)
    return OpenDocuments(settings, base, corpus.name, passages, text, documents)


def _parameters(teacher: str, settings: Settings, base: BaseRecord) -> int | None:
    """A teacher's folder may be on the machine that launched the run, which has then asked it already."""
    if teacher == settings.base:
        return base.parameters
    if is_address(teacher) or (Path(teacher).is_absolute() and not Path(teacher).exists()):
        return None
    return read_outline(teacher).record.parameters
