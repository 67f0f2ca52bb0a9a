"""Making a cache: survey the text, split off validation text, learn the tokenizer, then encode, shuffle and write."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from overnight import files
from overnight.config import DataSettings
from overnight.data.cache import (
    MANIFEST,
    SHARD_TOKENS,
    TOKENIZER,
    VALIDATION,
    DuplicateExample,
    Manifest,
    Origin,
    StoredFile,
    read_validation,
    text_version,
)
from overnight.data.cache.conversations import split_by_prompt
from overnight.data.cache.deadline import Pace
from overnight.data.cache.dedup import KnownText, UniqueReading
from overnight.data.cache.document_types import document_type
from overnight.data.cache.passages import Excluded
from overnight.data.cache.shards import SHUFFLE_DOCUMENTS, shuffled, write_shards
from overnight.data.cache.spool import Encoded, Reference, Spool
from overnight.data.cache.validation import DuplicateIndex, ValidationSplit, requested_bytes, split_from
from overnight.data.conversations import Conversation, from_document
from overnight.data.documents import END_OF_TEXT, DocumentBatch, batches_of, batches_up_to, first_documents
from overnight.data.layout import merge_sample_bytes
from overnight.data.sources.corpus import Corpus
from overnight.data.sources.reading import HEAD_BYTES, Reading
from overnight.data.sources.source import Source, SourceFile
from overnight.data.sources.written import is_written_by_teacher
from overnight.data.tokenizer import Tokenizer, bpe
from overnight.data.tokenizer.encoder import Encoder, bulk_encoder
from overnight.data.tokenizer.sample import Alphabet, MergeSample
from overnight.errors import OvernightError
from overnight.files import file_sha256
from overnight.reporter import Reporter, Task
from overnight.units import format_amount, format_bytes

SURVEY, DRAFT = "survey.json", "cache"
_TRIAL_VALID_BYTES = 1_000_000
# What is held out is never learned, and in a short list of facts every row counts.
ALPHABET_BYTES = 1 << 30  # Of streamed text. It covers the largest trial.


@dataclass(frozen=True)
class BuildRequest:
    corpus: Corpus
    settings: DataSettings  # Filled in.
    tokenizer: Tokenizer | None  # None if it is to be learned.
    capacity: int | None
    trial: int | None  # Bytes of streamed text.
    known: Sequence[KnownText] = ()  # With `data.dedup`, the other sources that this one must not repeat.
    # A run's own validation text, which takes the place of a split and is left out of the training text.
    validation: Sequence[str] | None = None

    def reading(self, work: Path, reporter: Reporter) -> Reading:
        corpus, settings = self.corpus, self.settings
        if not settings.dedup:
            return Reading(corpus.sources, settings, reporter, self.trial)
        valid = KnownText(corpus.valid, settings.replace(documents=None, max_bytes=None))
        return UniqueReading(corpus.sources, settings, reporter, self.trial, [valid, *self.known], work)

    @property
    def in_part(self) -> bool:
        streamed = any(source.streamed for source in self.corpus.sources)
        return streamed and bool(self.trial or self.settings.documents)


def build(request: BuildRequest, work: Path, reporter: Reporter) -> Path:
    """Return the finished folder, inside `work`. The build resumes from whatever an earlier try left there."""
    with request.reading(work, reporter) as reading:
        return _Build(request, reading, work, reporter).run()


def survey_into(
    sample: MergeSample | Alphabet, size: int, request: BuildRequest, work: Path, reporter: Reporter
) -> ValidationSplit:
    """Gather what a tokenizer is learned from, and return the split that a build of `request` will make."""
    with request.reading(work, reporter) as reading:
        return _Build(request, reading, work, reporter).gather(sample, size)[0]


def learn_merges(passages: Iterable[bytes], settings: DataSettings, reporter: Reporter) -> Tokenizer:
    with reporter.task("Learning the tokenizer"):
        if settings.parse_special:
            passages = (part for each in passages for part in each.split(END_OF_TEXT.encode()))
        return bpe.learn_bpe(passages, settings.vocab_size or 0)


def origins(listed: Iterable[SourceFile]) -> list[Origin]:
    return [
        Origin(name=files.escaped(file.name), size=file.size, version=file.version, sha256=file.sha256)
        for file in listed
    ]


class _Build:
    def __init__(self, request: BuildRequest, reading: Reading, work: Path, reporter: Reporter) -> None:
        self.request, self.reading, self.work, self.reporter = request, reading, work, reporter
        self.corpus, self.settings = request.corpus, request.settings
        self.type = document_type(self.settings)
        self.folder = files.private_folder(work / DRAFT)
        self.valid_files = [file for source in self.corpus.valid for file in source.files]
        self.official: Source | None = None
        first, size = self.corpus.sources[0], self.settings.valid_size
        if not self.valid_files and size != 0 and len(self.corpus.sources) == 1 and first.list_valid:
            self.official, self.valid_files = first, first.list_valid()
        # A streamed source gives its validation text from this much of its start.
        self.head_bytes = max(HEAD_BYTES, 2 * size if isinstance(size, int) and not self.official else 0)
        self.overlap = self.stages_begun = 0
        self.pace = Pace(self.corpus, request.capacity)

    def run(self) -> Path:
        if not (self.work / SURVEY).exists():
            self._fetch_ahead(self.reading.whole_stages, None)
            self._survey()
        survey = json.loads((self.work / SURVEY).read_bytes())
        split = ValidationSplit(dict(survey["trainable"]), survey["texts"], survey["documents"])
        tokenizer = Tokenizer.load(self.folder / TOKENIZER)
        tokenizer.parse_special = self.settings.parse_special
        templated = self.type.uses_template
        eot_id = None if templated else tokenizer.eot_id
        dtype = np.dtype("<u2" if tokenizer.vocab_size <= 2**16 and not templated else "<u4")

        for shard in self.folder.glob("train-*.bin"):
            shard.unlink()
        total = min(self.corpus.text_bytes, self.request.trial or 4 * (self.request.capacity or math.inf))
        chat_encoder = self.type.chat_encoder
        chat = chat_encoder(tokenizer, read_validation(self.folder / VALIDATION)) if chat_encoder else None
        encoder: Encoder = chat or bulk_encoder(tokenizer, total)
        with Spool(self.work, dtype) as spool, self.reporter.task("Encoding", total, "bytes") as task:
            written = write_shards(
                shuffled(self._encoded(spool, tokenizer, encoder, dtype, split.trainable, task)),
                spool,
                self.folder,
                dtype=dtype,
                eot_id=eot_id,
                shard_tokens=self.settings.shard_tokens or SHARD_TOKENS,
                capacity=self.request.capacity,
            )
        self.reading.report()
        unread = self.reading.warn_of_unread_sources(self.stages_begun)
        if chat:
            unread += chat.report(self.reporter, any_taken=written.tokens > 0)
            encoder = type(chat)(tokenizer)  # This one leaves no validation text out.
        if not written.tokens:
            (self.work / SURVEY).unlink()  # There is nothing to go on from.
            remedy = "Give --valid other text than the training text." if self.valid_files else None
            raise OvernightError(
                f"All of the text in {', '.join(self.settings.sources)} is validation text: none is left.",
                remedy or "Give more text, or a smaller data.valid_size.",
            )
        if self.overlap and self.valid_files:
            amount = format_amount(self.overlap, "training document")
            self.reporter.info(f"Left out {amount} that the validation text has too.")

        valid_tokens, valid_bytes = split.texts * (eot_id is not None), 0
        for count, batch in self.reading.workers.in_order(
            lambda batch: (len(encoder(batch.texts)[0]), batch), self._validation_batches()
        ):
            valid_tokens, valid_bytes = valid_tokens + count, valid_bytes + batch.size
            spool.spelled_special += tokenizer.spelled_special(b"\0".join(batch.texts))
        requested = requested_bytes(self.settings, written.text_bytes + valid_bytes)
        kept_validation = self.request.validation is not None
        if (
            requested
            and written.whole
            and not kept_validation
            and not requested / 2 <= valid_bytes <= 2 * requested
        ):
            self.reporter.warn(
                f"The validation split has {format_bytes(valid_bytes)}, the nearest that this text allows"
                f" to the {format_bytes(requested)} of data.valid_size."
            )
        dropped, examples = self._duplicates(spool, written.whole)
        manifest = Manifest(
            settings=self.settings.replace(workers=None),
            licences=self.corpus.licences,
            train_files=origins(file for source in self.corpus.sources for file in source.files),
            valid_files=origins(self.valid_files),
            trial=self.request.in_part,
            trial_bytes=self.request.trial,
            whole=written.whole and not self.reading.cut_short,
            vocab_size=tokenizer.vocab_size,
            dtype=dtype.name,
            documents=written.documents + split.documents,
            duplicates=survey["duplicates"],
            train_tokens=written.tokens,
            train_bytes=written.text_bytes,
            valid_tokens=valid_tokens,
            valid_bytes=valid_bytes,
            tokenizer=_stored(self.folder / TOKENIZER),
            held_out=_stored(self.folder / VALIDATION),
            shards=written.shards,
            text_version=text_version(self.settings),
            contents=spool.contents(ends_documents=eot_id is not None),
            notes=survey["notes"] + unread,
            spelled_special={} if templated else spool.spelled_special,
            duplicates_dropped=dropped,
            duplicate_examples=examples,
            first_conversation=next(filter(chat.is_taken, self._conversations()), None) if chat else None,
            kept_validation=kept_validation,
        )
        # Unlike pydantic, `json` can write the name of a source that is not UTF-8.
        files.write_text(self.folder / MANIFEST, json.dumps(manifest.model_dump(), indent=1) + "\n")
        for file in self.folder.iterdir():  # So that a copy of one is private too.
            files.make_private(file)
        return self.folder

    def _duplicates(self, spool: Spool, whole: bool) -> tuple[int, list[DuplicateExample]]:
        if not isinstance(reading := self.reading, UniqueReading):
            return 0, []
        stages = len(reading.stages) if whole else max(reading.whole_stages, spool.stages)
        return reading.dropped(stages, sum(each.documents for each in spool.contents(ends_documents=False)))

    def _survey(self) -> None:
        """Write the validation text and the tokenizer. Neither depends on the capacity."""
        reading, tokenizer, vocab_size = self.reading, self.request.tokenizer, self.settings.vocab_size or 0
        by_characters = self.settings.tokenizer == "char"
        streamed = reading.whole_stages < len(reading.stages)
        sample_bytes = ALPHABET_BYTES if by_characters else merge_sample_bytes(vocab_size, streamed)
        sample = None if tokenizer else Alphabet() if by_characters else MergeSample(sample_bytes)
        split, index, duplicates = self.gather(sample, sample_bytes)
        if isinstance(sample, MergeSample):
            tokenizer = learn_merges(sample.passages(split.trainable), self.settings, self.reporter)
        elif isinstance(sample, Alphabet):
            several = index.documents > 1 or split.texts > 1 or self.settings.parse_special
            tokenizer = Tokenizer.of_characters(sample.characters(), end_of_text=several)
        assert tokenizer
        self.type.tokenizer(tokenizer).save(self.folder / TOKENIZER)
        survey = asdict(split) | {"trainable": list(split.trainable.items()), "duplicates": duplicates}
        files.write_text(self.work / SURVEY, json.dumps(survey | {"notes": reading.warnings}))

    def gather(
        self, sample: MergeSample | Alphabet | None, sample_bytes: int
    ) -> tuple[ValidationSplit, DuplicateIndex, int]:
        """Fill the sample and write the validation text. The last figure counts the exact duplicates."""
        reading, index = self.reading, DuplicateIndex(self.settings, self.corpus.text_bytes)
        streamed = reading.whole_stages < len(reading.stages)
        with self.reporter.task("Reading", None if streamed else self.corpus.text_bytes, "bytes") as task:
            self.pace.start_pass()
            for batch in reading.survey():
                index.add(batch)
                if sample:
                    sample.add(self.type.prose(batch))
                task.advance(batch.size)
                self.pace.read(batch.size)
            reading.report()
            if duplicates := index.duplicates():
                self.reporter.info(f"{duplicates:,} of {index.documents:,} documents are exact duplicates.")
            for batch in reading.head(self.head_bytes):
                index.add(batch)
            if sample:
                for batch in reading.head(sample_bytes):
                    sample.add(self.type.prose(batch))
                    task.advance(batch.size)
        if (
            not index.documents
            and isinstance(reading, UniqueReading)
            and reading.dropped(reading.whole_stages, 1)[0]
        ):
            raise OvernightError(
                f"Every document of {', '.join(self.settings.sources)} repeats one of another source, or of --valid.",
                "Leave out one of the two.",
            )
        if not index.documents:
            raise OvernightError(
                f"There is no text in {', '.join(self.settings.sources)}.", "Give other sources."
            )

        if index.documents < (self.settings.documents or 0):
            self.reporter.warn(f"The sources hold only {index.documents:,} different documents.")
        split = self._split(index)
        if isinstance(sample, Alphabet):
            for batch in self._validation_batches():
                sample.add(self.type.prose(batch))
        return split, index, duplicates

    def _split(self, index: DuplicateIndex) -> ValidationSplit:
        reading, size = self.reading, self.settings.valid_size
        with files.publishing(self.folder / VALIDATION) as path:
            if (kept := self.request.validation) is not None:
                return split_from(batches_of(map(str.encode, kept)), path)
            if size == 0 or (
                size is None and not self.valid_files and self._learns_every_conversation(index)
            ):
                return split_from([], path)
            if not self.valid_files:
                if not self.type.divisible:
                    return split_by_prompt(self._surveyed, self.settings, path, self.reporter)
                return index.split(self._surveyed(), path)
            in_part = bool(self.official) and self.request.in_part
            batches = reading.read(self.valid_files, in_part=in_part)
            if isinstance(size, int):
                batches = batches_up_to(batches, size)
            elif self.official and self.official.valid_documents:
                batches = first_documents(batches, self.official.valid_documents)
            if in_part and not size:
                batches = batches_up_to(batches, _TRIAL_VALID_BYTES)
            split = split_from(batches, path)
            reading.extraction.refuse_mostly_unreadable(self.valid_files, "--valid")
            if not split.texts:
                raise OvernightError(
                    f"There is no text in {self.valid_files[0].name}.", "Give --valid other text."
                )
            return split

    def _learns_every_conversation(self, index: DuplicateIndex) -> bool:
        if self.type.divisible:
            return False
        if all(is_written_by_teacher(file) for stage in self.reading.stages for file in stage):
            return True  # However many there are, one of them may be all that teaches a fact.
        count: float = index.documents - index.duplicates()
        streamed = self.reading.whole_stages < len(self.reading.stages)
        if streamed and index.text_bytes >= HEAD_BYTES:  # Only the start of the stream has been counted.
            count *= max(1, self.corpus.text_bytes / index.text_bytes)
        return count < self.type.fewest_to_split

    def _surveyed(self) -> Iterator[DocumentBatch]:
        """Read the text again that validation text is chosen from."""
        whole = (batch for number in range(self.reading.whole_stages) for batch in self.reading.stage(number))
        return chain(whole, self.reading.head(self.head_bytes))

    def _conversations(self) -> Iterator[Conversation]:
        return (from_document(text) for batch in self._surveyed() for text in batch.texts)

    def _validation_batches(self) -> Iterator[DocumentBatch]:
        return batches_of(text.encode() for text in read_validation(self.folder / VALIDATION))

    def _encoded(
        self,
        spool: Spool,
        tokenizer: Tokenizer,
        encoder: Encoder,
        dtype: np.dtype,
        trainable: dict[int, int],
        task: Task,
    ) -> Iterator[Reference]:
        # Files that were given for validation were never a part of this text, and conversations go by their prompts.
        is_mixed_in = self.type.divisible and not self.valid_files
        kept = self.request.validation
        excluded = Excluded([text.encode() for text in kept]) if kept and is_mixed_in else None

        def encode(batch: DocumentBatch) -> Encoded:
            texts = [
                text[: trainable.get(digest)] for text, digest in zip(batch.texts, batch.digests, strict=True)
            ]
            if excluded:
                texts = excluded.cut_from(texts)
            ids, counts = encoder(texts)
            sizes, special = list(map(len, texts)), tokenizer.spelled_special(b"\0".join(texts))
            return Encoded(ids.astype(dtype), counts.tolist(), sizes, batch.ends, batch.kind, special)

        stages = self.reading.stages
        self.stages_begun = spool.stages
        if spool.stages:
            self.reporter.info(f"Going on after {stages[spool.stages - 1][-1].name}.")
        for reference in spool.saved():
            task.advance(reference[2])
            yield reference
        self.pace.start_pass()
        for number in range(spool.stages, len(stages)):
            self.stages_begun = number + 1
            self._fetch_ahead(number, spool)
            for encoded in self.reading.workers.in_order(encode, self.reading.stage(number)):
                task.advance(sum(encoded.sizes))
                if number < self.reading.whole_stages:
                    self.pace.encoded(sum(encoded.sizes))
                self.overlap += encoded.sizes.count(0) * encoded.ends
                yield from spool.add(encoded)
            if number + 1 < len(stages):
                spool.finish_stage()

    def _fetch_ahead(self, number: int, spool: Spool | None) -> None:
        """Start on the streamed files, from stage `number` on, that the capacity looks sure to need."""
        stages, first = self.reading.stages, self.reading.whole_stages
        if self.request.in_part or first == len(stages):
            return
        wanted, source = self.request.capacity or math.inf, next(s for s in self.corpus.sources if s.streamed)
        tokens_per_byte = source.tokens / source.download_size if source.tokens else 1.0
        if spool and spool.documents:
            wanted += SHUFFLE_DOCUMENTS * spool.tokens / spool.documents - spool.tokens
            if number > first:
                tokens_per_byte = spool.tokens / sum(file.size for stage in stages[:number] for file in stage)
        needed = []
        for (file,) in stages[max(number, first) :]:
            if wanted > 0:
                needed.append(file)
                wanted -= file.size * tokens_per_byte
        self.reading.downloads.fetch_ahead(needed)


def _stored(path: Path) -> StoredFile:
    return StoredFile(name=path.name, size=path.stat().st_size, sha256=file_sha256(path))
