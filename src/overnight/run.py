"""The run folder, which holds all there is to know of a run."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import filelock
import yaml
from pydantic import TypeAdapter, ValidationError

from overnight import files
from overnight.config import (
    Budget,
    RunConfig,
    Settings,
    flatten,
    read_settings_file,
    read_yaml,
    validate_settings,
)
from overnight.errors import OvernightError, shell_command

FORMAT_VERSION = 1
# Long enough for the workers of a launcher that was just killed to notice, and save.
_LOCK_WAIT_SECONDS = 3

# The stored weights and the training state mean something else if one of these changes.
_FROZEN_SETTINGS = re.compile(r"model\..*|recipe|training\.(lora|optimizer|optimizer_bits|batch_tokens|seed)")
# It is locked while a run's folder is made. If it is there and free, what lies beside it is a killed command's.
_CREATING = ".creating"
_MADE_FIRST = re.compile(r"config\.yaml|base|base\.json")
_DRAFT = re.compile(r"\.(config\.yaml|run\.json|base\.json)\.[0-9a-f]{8}\.partial")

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
    # The first runs of this format have none of these.
    validation_sha256: str | None = None
    source_bytes: int | None = None
    text_version: str | None = None
    source_tokens: int | None = None
    """It estimates all that a mixture's source has, if the cache holds only a part."""
    kept_validation: bool = False
    """Whether the cache was built around the run's own validation text, and made no split."""
    remote_versions: list[str] = field(default_factory=list)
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
    repays_compiling: bool = False
    mixed_in: list[TextRecord] = field(default_factory=list)
    """The further weighted sources, then any replayed text. `Run.texts` lists them with the first."""
    mixture_epoch: int | None = None
    packed_epoch: int | None = None
    """The tokens in the sequences that conversations are packed into."""
    cut_for_time: bool | None = None
    """Whether a time budget chose `data.max_bytes`. The first runs of this format do not say."""

    @property
    def epoch_tokens(self) -> int:
        return self.mixture_epoch or self.packed_epoch or self.text.tokens


@dataclass(frozen=True)
class BaseRecord:
    """The trained model that a run started from, and how it scored before the run."""

    foreign: bool
    """Whether it is a model of `transformers`, not our GPT."""
    parameters: int
    vocab_size: int
    licence: str | None = None
    replay: TextRecord | None = None
    """Older folders have this here, and not in the plan. `Run.texts` reads either."""
    valid_bits_per_byte: float | None = None
    general_bits_per_byte: float | None = None
    source_bits_per_byte: list[float | None] = field(default_factory=list)
    tied_embeddings: bool = True
    stacked_experts: bool = False
    """Whether it has experts that LoRA adapts as parameters. The first runs of this format adapted none."""
    context: int | None = None
    marker_rows: list[int] = field(default_factory=list)
    """The chat template's tokens that it was never trained on. Their rows train under LoRA too."""
    new_markers: bool = False
    """Whether it had no template, so that those rows get a new start, and may lie beyond its own."""
    sample: str | None = None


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
class TrainResult:
    """What `train` and `resume` return."""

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


@dataclass(frozen=True)
class Frozen:
    """What the run began with, to tell whether `config.yaml` or `tokenizer.json` was changed since."""

    settings: dict[str, Any]
    tokenizer_sha256: str | None


@dataclass(frozen=True)
class _Manifest:
    format: int = FORMAT_VERSION
    plan: Plan | None = None
    result: TrainResult | None = None
    finished_budget: Budget | None = None
    frozen: Frozen | None = None


class Run:
    MANIFEST = "run.json"

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config_path = self.path / "config.yaml"
        self.tokenizer_path = self.path / "tokenizer.json"
        self.model_path = self.path / "model.safetensors"
        self.metrics_path = self.path / "metrics.jsonl"
        self.report_path = self.path / "report.html"
        self.analysis_path = self.path / "analysis.json"
        self.checkpoints_path = self.path / "checkpoints"
        self.held_out_path = self.path / "held-out"
        self.lock_path = self.path / ".lock"
        self.base_path = self.path / "base"
        self.pretrained_path = self.path / "pretrained"
        self._base_record_path = self.path / "base.json"
        self._manifest_path = self.path / self.MANIFEST

    @staticmethod
    def is_run(path: str | Path) -> bool:
        return Path(path, "run.json").expanduser().is_file()

    @classmethod
    def open(cls, path: str | Path) -> "Run":
        if not cls.is_run(path):
            if Path(path, _CREATING).expanduser().exists():
                raise OvernightError(
                    f"{path} holds no run yet: its `train` has only just begun, or was killed at the start.",
                    "If it was killed, give the same `train` command again.",
                )
            if Path(path, "sweep.json").expanduser().is_file():
                raise OvernightError(f"{path} is a sweep, not one run.", "Give one of the run folders in it.")
            cause = "is not a run folder" if Path(path).expanduser().exists() else "does not exist"
            raise OvernightError(f"{path} {cause}.", "Give the folder that `overnight train` printed.")
        run = cls(path)
        run._manifest()
        return run

    @classmethod
    def create(cls, path: Path, settings: Settings, add_base: Callable[["Run"], None] | None = None) -> "Run":
        """Make a run's folder. `run.json` comes last, and what a killed attempt left is cleared first."""
        files.require_utf8(path)
        run = cls(path)
        run._leftovers(settings)  # Refuse before anything is written.
        run.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(run.path / _CREATING)
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            raise OvernightError(f"Another process is making {path}.", "Choose another --out.") from None
        with ExitStack() as undo:
            undo.callback(run._remove_if_empty)
            undo.callback((run.path / _CREATING).unlink, missing_ok=True)
            undo.callback(lock.release)
            for leftover in run._leftovers(settings):
                files.remove(leftover)
            try:
                run.write_settings(settings)
                if add_base:
                    add_base(run)
                run._write_manifest(_Manifest())
            except BaseException:
                run.discard()
                raise
        return run

    def _leftovers(self, settings: Settings) -> list[Path]:
        """Return what a killed `create` left here. A folder that holds anything else is refused."""
        if self.is_run(self.path):
            raise OvernightError(
                f"{self.path} already holds a run.",
                f"Choose another --out, or resume it: {self.command('resume')}",
            )
        marked = (self.path / _CREATING).exists()

        def is_ours(entry: Path) -> bool:
            if _DRAFT.fullmatch(entry.name) or (marked and _MADE_FIRST.fullmatch(entry.name)):
                return True
            # Earlier versions left no mark. An empty file, or the one about to be written, is no loss.
            is_config = entry == self.config_path and entry.is_file()
            return is_config and entry.read_bytes() in (b"", settings_yaml(settings).encode())

        entries = [entry for entry in self.path.glob("*") if entry.name != _CREATING]
        if self.path.is_file() or not all(map(is_ours, entries)):
            raise OvernightError(
                f"{self.path} already holds something else.", "Choose a new or empty --out folder."
            )
        return entries

    def discard(self) -> None:
        """Undo `create`, for a run that could not be planned. The folder goes too, if that empties it."""
        # A kill on the way leaves either a run, or what `create` takes for its own.
        for path in (self.tokenizer_path, self.lock_path):
            path.unlink(missing_ok=True)
        (self.path / _CREATING).touch()
        for path in (self._manifest_path, self.base_path, self._base_record_path, self.config_path):
            files.remove(path)
        with suppress(OSError):  # On Windows, `create` may still hold it.
            (self.path / _CREATING).unlink()
        self._remove_if_empty()

    def _remove_if_empty(self) -> None:
        with suppress(OSError):
            self.path.rmdir()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the right to train this run. The system frees it when the process dies."""
        lock = filelock.FileLock(self.lock_path)
        try:
            lock.acquire(timeout=_LOCK_WAIT_SECONDS)
        except filelock.Timeout:
            raise OvernightError(
                f"Another process is training {self.path}, or analyzing it.",
                "Wait for it to end, or stop it.",
            ) from None
        try:
            yield
        finally:
            lock.release()

    @property
    def in_use(self) -> bool:
        """Whether a process holds the right to train this run."""
        try:
            with filelock.FileLock(self.lock_path, timeout=0):
                return False
        except OSError as error:  # Or else the folder is read-only.
            return isinstance(error, filelock.Timeout)

    @property
    def settings(self) -> Settings:
        if not self.config_path.is_file():
            raise OvernightError(f"{self.config_path} is missing.", "Restore it from a copy.")
        values = read_settings_file(self.config_path)
        try:
            return validate_settings(values)
        except OvernightError as error:
            raise self._bad_config(error.cause) from None

    def command(self, name: str, *arguments: str) -> str:
        """Return a command on this run, ready to paste."""
        path = str(self.path.absolute() if str(self.path).startswith("-") else self.path)
        return shell_command("overnight", name, path, *arguments)

    @property
    def repeat_command(self) -> str:
        return shell_command("overnight", "train", "--config", str(self.config_path))

    def members(self) -> "list[Run]":
        """Return the runs in this folder's own folders, which only a sweep has."""
        return []

    def require_plan(self) -> Plan:
        if (plan := self.plan) is None:
            raise OvernightError(
                f"{self.path} has not begun to train.", f"Let it, or use: {self.command('resume')}"
            )
        return plan

    def read_config(self) -> RunConfig:
        """Read the config of a run whose automatic choices have been made."""
        plan = self.require_plan()
        self.check_config()
        settings = self.settings
        return RunConfig.of(settings.replace(budget=settings.stage_budget), plan.vocab_size)

    def check_config(self) -> None:
        """Refuse a `config.yaml` that was cut short, or that describes another model than the one trained."""
        settings, values, frozen = self.settings, read_yaml(self.config_path), self.frozen
        # Every section is always written. The first runs of this format end with `slurm`.
        if not isinstance(values.get("vast" if frozen or "ssh" in values else "slurm"), dict):
            raise self._bad_config("It is cut short.")
        now = _frozen_settings(settings)
        for key, value in frozen.settings.items() if frozen else ():
            if now.get(key) != value:
                raise self._bad_config(f"The run began with {key}={value}, and it now says {now.get(key)}.")
        if (plan := self.plan) is None:
            return
        try:
            model = RunConfig.of(settings, plan.vocab_size).model
        except ValidationError as error:
            raise self._bad_config(f"It lacks {error.errors()[0]['loc'][-1]}.") from None
        except OvernightError as error:
            raise self._bad_config(error.cause) from None
        if not (frozen or settings.base) and model.parameters != plan.parameters:
            raise self._bad_config(f"Its model has {model.parameters:,} parameters, not {plan.parameters:,}.")

    def _bad_config(self, problem: str) -> OvernightError:
        return OvernightError(
            f"{self.config_path} is damaged or was edited. {problem}",
            "Undo the edit, or restore it from a copy.",
        )

    @property
    def plan(self) -> Plan | None:
        """None until the automatic choices have been made."""
        return self._manifest().plan

    @property
    def base(self) -> BaseRecord | None:
        """None for a run from scratch."""
        if self.settings.base is None:
            return None
        return read_record(self._base_record_path, BaseRecord)

    @property
    def texts(self) -> list[TextRecord]:
        """The record of each of the run's caches, in the order of its sources. Replayed text comes last."""
        plan, base = self.require_plan(), self.base
        return [plan.text, *(plan.mixed_in or ([base.replay] if base and base.replay else []))]

    @property
    def own_texts(self) -> list[TextRecord]:
        return self.texts[: len(self.settings.data.weights or [1])]

    @property
    def validation_identity(self) -> frozenset[str]:
        """It is the same for runs that are scored on the same text."""
        return frozenset(text.validation_sha256 or text.fingerprint for text in self.own_texts)

    @property
    def result(self) -> TrainResult | None:
        """The result of the last budget that was spent to its end."""
        result = self._manifest().result
        if result is None:
            return None
        base_run, sources = result.base_run and str(self.pretrained_path), self._named(result.sources)
        return dataclasses.replace(result, run=str(self.path), sources=sources, base_run=base_run)

    def _named(self, sources: list[SourceResult]) -> list[SourceResult]:
        """Call the sources what the settings call them now. The host that trained had them under other paths."""
        with suppress(OvernightError):
            data, replay = (settings := self.settings).data, settings.training.replay
            groups = [*([[name] for name in data.sources] if data.weights else [data.sources]), replay or []]
            names = (files.escaped(", ".join(group)) for group in groups)
            return [
                dataclasses.replace(each, source=name) for each, name in zip(sources, names, strict=False)
            ]
        return sources

    @property
    def finished(self) -> bool:
        return self._manifest().finished_budget == self.settings.budget

    def write_settings(self, settings: Settings) -> None:
        files.write_text(self.config_path, settings_yaml(settings))

    def write_base(self, base: BaseRecord) -> None:
        files.write_text(self._base_record_path, record_json(base))

    def write_plan(self, plan: Plan) -> None:
        manifest = self._manifest()
        if manifest.plan is None:
            frozen = Frozen(_frozen_settings(self.settings), self.tokenizer_sha256())
            manifest = dataclasses.replace(manifest, frozen=frozen)
        self._write_manifest(dataclasses.replace(manifest, plan=plan))

    def record_tokenizer(self) -> None:
        """Accept the tokenizer that was just written again: another version of the library may spell it otherwise."""
        if frozen := self.frozen:
            frozen = dataclasses.replace(frozen, tokenizer_sha256=self.tokenizer_sha256())
            self._write_manifest(dataclasses.replace(self._manifest(), frozen=frozen))

    def tokenizer_sha256(self) -> str | None:
        """Return a checksum that ignores the file's layout, or None if it cannot be read."""
        try:
            values = json.loads(self.tokenizer_path.read_bytes())
        except (OSError, ValueError):
            return None
        return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()

    @property
    def frozen(self) -> Frozen | None:
        """None until the automatic choices have been made, and in the first runs of this format."""
        return self._manifest().frozen

    def write_result(self, result: TrainResult) -> None:
        budget = self.settings.budget
        self._write_manifest(dataclasses.replace(self._manifest(), result=result, finished_budget=budget))

    def take_record(self, other: "Run", result: TrainResult) -> None:
        """Become the finished run that `other` has trained, whose files are about to move here."""
        budget = self.settings.budget
        self._write_manifest(dataclasses.replace(other._manifest(), result=result, finished_budget=budget))

    def forget_plan(self) -> None:
        self._write_manifest(_Manifest())

    def metrics(self) -> Iterator[dict[str, Any]]:
        """Yield a row for each step so far. A line that is damaged, or still being written, is passed over."""
        if self.metrics_path.exists():
            with self.metrics_path.open("rb") as lines:
                for line in lines:
                    with suppress(ValueError):
                        row = json.loads(line)
                        if isinstance(row, dict) and isinstance(row.get("step"), int):
                            yield row

    def _manifest(self) -> _Manifest:
        version = read_record(self._manifest_path, dict).get("format")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise OvernightError(
                f"{self.path} is a run of format {version}; this overnight reads up to format {FORMAT_VERSION}.",
                "Upgrade overnight.",
            )
        return read_record(self._manifest_path, _Manifest)

    def _write_manifest(self, manifest: _Manifest) -> None:
        files.write_text(self._manifest_path, record_json(manifest))


def _frozen_settings(settings: Settings) -> dict[str, Any]:
    values = flatten(settings.with_recipe().model_dump(mode="json"))
    return {key: value for key, value in values if _FROZEN_SETTINGS.fullmatch(key)}


def settings_yaml(settings: Settings) -> str:
    values = settings.model_dump(mode="json", exclude_none=True) | {
        "vast": settings.vast.model_dump(exclude_defaults=True)
    }
    if not settings.chat.sources:
        del values["chat"]
    values["model"].setdefault("smear", None)  # An earlier release's file is known by its lack.
    return yaml.safe_dump(values, sort_keys=False)


_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)  # Each takes milliseconds to build.


def record_json(record: Any) -> str:
    return _adapter(type(record)).dump_json(record, indent=2).decode() + "\n"


def read_record(path: Path, kind: type[Record]) -> Record:
    """Read a JSON file that we wrote, checking its types: a run may come from a stranger's machine."""
    try:
        return _adapter(kind).validate_json(path.read_bytes())
    except ValidationError as error:
        raise OvernightError(
            f"{path} is damaged: {error.errors()[0]['msg']}.", "Restore it from a copy, or train again."
        ) from None
