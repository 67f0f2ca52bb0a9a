"""What a run records in `run.json` and `base.json`, and how such records are read and written."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import Field, TypeAdapter, ValidationError

from overnight import migrations
from overnight.config import Budget
from overnight.errors import OvernightError
from overnight.reporter import Displayed

Record = TypeVar("Record")


@dataclass(frozen=True)
class TextRecord:
    """Enough of a token cache to find it again, or to know that a rebuilt one is the same."""

    cache: str
    documents: int
    tokens: int
    requested_tokens: int | None
    fingerprint: str
    fingerprinted_tokens: int
    licences: list[str]
    validation_sha256: str | None
    source_bytes: int | None
    """The size and the checksum above are None where they are not known."""
    text_version: str
    source_tokens: int | None
    """An estimate of all that a mixture's source has, if the cache holds only a part."""
    kept_validation: bool
    """Whether the cache was built around the run's own validation text, and made no split."""
    remote_versions: list[str]
    """The commits and ETags of its remote files, which a rebuilt cache keeps to."""

    @property
    def size(self) -> int:
        return max(self.tokens, self.source_tokens or 0)


@dataclass(frozen=True)
class Plan:
    """What the frozen settings came to, on this text and machine."""

    budget: Budget
    vocab_size: int
    parameters: int
    expected_tokens: int
    hardware: str
    text: TextRecord
    repays_compiling: bool
    mixed_in: list[TextRecord]
    """The further weighted sources, then any replayed text. `Run.texts` lists them with the first."""
    mixture_epoch: int | None
    packed_epoch: int | None
    """The tokens in the sequences that conversations are packed into."""
    cut_for_time: bool
    """Whether a time budget chose `data.max_bytes`."""

    @property
    def epoch_tokens(self) -> int:
        return self.mixture_epoch or self.packed_epoch or self.text.tokens


@dataclass(frozen=True)
class BaseRecord:
    """The trained model that a run started from, and how it scored before the run."""

    foreign: bool
    """Whether the base is a model of `transformers`, not our GPT."""
    parameters: int
    vocab_size: int
    licence: str | None = None
    valid_bits_per_byte: float | None = None
    general_bits_per_byte: float | None = None
    source_bits_per_byte: list[float | None] = field(default_factory=list)
    tied_embeddings: bool = True
    stacked_experts: bool = False
    """Whether the base has experts that LoRA adapts as parameters."""
    context: int | None = None
    marker_rows: list[int] = field(default_factory=list)
    """The chat template's tokens that the base was never trained on. Their rows train under LoRA too."""
    new_markers: bool = False
    """Whether the base had no template, so that those rows get a new start, and may lie beyond its own."""
    sample: str | None = None
    preference_accuracy: float | None = None
    quiz_right: int | None = None


@dataclass(frozen=True)
class SourceResult:
    """What a run takes of one weighted source, of its pooled sources, or of its replayed text."""

    source: str
    share: float
    tokens: int
    epochs: float
    valid_loss: float | None = None
    valid_bits_per_byte: float | None = None
    valid_bits_per_byte_before: float | None = None


@dataclass(frozen=True)
class QuizQuestion:
    question: str
    answer: str


@dataclass(frozen=True)
class Teaching:
    """`questions/teaching.json` says how an assistant's conversations were written."""

    teacher: str
    documents: list[str]
    passages: int
    rounds: int
    is_asked: bool
    """Whether the teacher was asked before the run left for another machine, and is to be asked no more."""
    seconds: float = 0.0
    quiz: list[QuizQuestion] = field(default_factory=list)


@dataclass(frozen=True)
class WrongAnswer:
    question: str
    expected: str
    answer: str


@dataclass(frozen=True)
class QuizResult:
    """An assistant is asked about its documents in words that it was not trained on."""

    questions: int
    right_before: int
    right_after: int
    wrong: list[WrongAnswer]


@dataclass(frozen=True)
class TrainResult(Displayed):
    """What `train` and `resume` return."""

    _view = "training.result"

    run: str
    ranks: int
    steps: int
    tokens: int
    parameters: int
    seconds: float
    train_seconds: float
    valid_loss: float | None
    """Without validation text, this and the next are None."""
    valid_bits_per_byte: float | None
    valid_bytes: int
    sample: str
    # The scores before are those of a pretrained base. The general text is the one that a run replays.
    valid_bits_per_byte_before: float | None = None
    general_bits_per_byte_before: float | None = None
    general_bits_per_byte: float | None = None
    sources: list[SourceResult] = field(default_factory=list)
    # These are for a run on conversations. The count includes those for validation.
    conversations: int | None = None
    sample_before: str | None = None
    base_run: str | None = None
    """The pretrained run that `--chat` keeps."""
    answers_asked: int | None = None
    """Under 1,000 conversations, a run ends by asking the model its training questions."""
    answers_recalled: int | None = None
    """The answers that greedy decoding gives back word for word."""
    preference_pairs: int | None = None
    """The pairs that the accuracies are of: held-out ones or, without a `valid_loss`, training ones."""
    preference_accuracy_before: float | None = None
    preference_accuracy: float | None = None
    """The share of them whose chosen answer has the higher log-probability per token."""
    reward_accuracy: float | None = None
    """The share whose chosen answer has gained on the rejected one since the base: TRL's `rewards/accuracies`."""
    quiz: QuizResult | None = None


@dataclass(frozen=True)
class Frozen:
    """What the run began with, to tell whether `config.yaml` or `tokenizer.json` was changed since."""

    settings: dict[str, Any]
    tokenizer_sha256: str | None


@dataclass(frozen=True)
class Manifest:
    """`run.json`."""

    format: int
    stages: list[Annotated[str, Field(pattern=r"^\w+$")]]
    """The folders, in this one, of the runs that come before it in one budget."""
    plan: Plan | None = None
    result: TrainResult | None = None
    finished_budget: Budget | None = None
    frozen: Frozen | None = None


_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)  # Each takes milliseconds to build.


def record_json(record: Any) -> str:
    return _adapter(type(record)).dump_json(record, indent=2).decode() + "\n"


def read_record(path: Path, kind: type[Record], lifted_as: str | None = None) -> Record:
    """Read a JSON file that we wrote, checking its types: a run may come from a stranger's machine.

    A file that names its format is `lifted_as` one of the kinds in `migrations`.
    """
    try:
        text: str | bytes = path.read_bytes()
        if lifted_as:
            text = json.dumps(migrations.lift(lifted_as, _adapter(dict).validate_json(text), path))
        return _adapter(kind).validate_json(text)
    except ValidationError as error:
        raise OvernightError(
            f"{path} is damaged: {error.errors()[0]['msg']}.", "Restore it from a copy, or train again."
        ) from None
