"""The run folder, which holds all there is to know of a run."""

import dataclasses
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import filelock
import yaml
from pydantic import TypeAdapter, ValidationError

from overnight import files
from overnight.config import Budget, RunConfig, Settings, read_yaml, validate_settings
from overnight.errors import OvernightError

FORMAT_VERSION = 1
# Long enough for the workers of a launcher that was just killed to notice, and save.
_LOCK_WAIT_SECONDS = 3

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


@dataclass(frozen=True)
class BaseRecord:
    """The trained model that a run started from, and how it scored before the run."""

    foreign: bool
    """Whether it is a model of `transformers`, not our GPT."""
    parameters: int
    vocab_size: int
    licence: str | None = None
    replay: TextRecord | None = None
    valid_bits_per_byte: float | None = None
    general_bits_per_byte: float | None = None
    tied_embeddings: bool = True
    stacked_experts: bool = False
    """Whether it has experts that LoRA adapts as parameters. The first runs of this format adapted none."""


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
    # Only of a run that started from a trained model. The general text is the one that it replays.
    valid_bits_per_byte_before: float | None = None
    general_bits_per_byte_before: float | None = None
    general_bits_per_byte: float | None = None


@dataclass(frozen=True)
class _Manifest:
    format: int = FORMAT_VERSION
    plan: Plan | None = None
    result: TrainResult | None = None
    finished_budget: Budget | None = None


class Run:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config_path = self.path / "config.yaml"
        self.tokenizer_path = self.path / "tokenizer.json"
        self.model_path = self.path / "model.safetensors"
        self.metrics_path = self.path / "metrics.jsonl"
        self.report_path = self.path / "report.html"
        self.analysis_path = self.path / "analysis.json"
        self.checkpoints_path = self.path / "checkpoints"
        self.lock_path = self.path / ".lock"
        self.base_path = self.path / "base"
        self._base_record_path = self.path / "base.json"
        self._manifest_path = self.path / "run.json"

    @staticmethod
    def is_run(path: str | Path) -> bool:
        return Path(path, "run.json").expanduser().is_file()

    @classmethod
    def open(cls, path: str | Path) -> "Run":
        if not cls.is_run(path):
            cause = "is not a run folder" if Path(path).expanduser().exists() else "does not exist"
            raise OvernightError(f"{path} {cause}.", "Give the folder that `overnight train` printed.")
        run = cls(path)
        run._manifest()
        return run

    @classmethod
    def create(cls, path: Path, settings: Settings) -> "Run":
        files.require_utf8(path)
        if cls.is_run(path):
            raise OvernightError(
                f"{path} already holds a run.",
                "Carry it on with `overnight resume`, or choose another --out.",
            )
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise OvernightError(
                f"{path} already holds something else.", "Choose a new or empty --out folder."
            )
        run = cls(path)
        path.mkdir(parents=True, exist_ok=True)
        run.config_path.touch(exist_ok=False)  # Of two processes that want this folder, one fails here.
        run.write_settings(settings)
        run._write_manifest(_Manifest())
        return run

    def discard(self) -> None:
        """Undo `create`, for a run that could not be planned. The folder goes too, if that empties it."""
        for path in (self._manifest_path, self.config_path, self.tokenizer_path, self.lock_path):
            path.unlink(missing_ok=True)
        files.remove(self.base_path)
        files.remove(self._base_record_path)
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
        return validate_settings(read_yaml(self.config_path))

    def require_plan(self) -> Plan:
        if (plan := self.plan) is None:
            raise OvernightError(f"{self.path} has not begun to train.", "Let it, or use `overnight resume`.")
        return plan

    def read_config(self) -> RunConfig:
        """Read the config of a run whose automatic choices have been made."""
        plan = self.require_plan()
        try:
            return RunConfig.of(self.settings, plan.vocab_size)
        except ValidationError as error:
            raise OvernightError(
                f"{self.config_path} is damaged: it lacks {error.errors()[0]['loc'][-1]}.",
                "Restore it from a copy.",
            ) from None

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
    def result(self) -> TrainResult | None:
        """The result of the last budget that was spent to its end."""
        result = self._manifest().result
        return result and dataclasses.replace(result, run=str(self.path))

    @property
    def finished(self) -> bool:
        return self._manifest().finished_budget == self.settings.budget

    def write_settings(self, settings: Settings) -> None:
        files.write_text(self.config_path, settings_yaml(settings))

    def write_base(self, base: BaseRecord) -> None:
        files.write_text(self._base_record_path, record_json(base))

    def write_plan(self, plan: Plan) -> None:
        self._write_manifest(dataclasses.replace(self._manifest(), plan=plan))

    def write_result(self, result: TrainResult) -> None:
        budget = self.settings.budget
        self._write_manifest(dataclasses.replace(self._manifest(), result=result, finished_budget=budget))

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


def settings_yaml(settings: Settings) -> str:
    values = settings.model_dump(mode="json", exclude_none=True) | {
        "vast": settings.vast.model_dump(exclude_defaults=True)
    }
    return yaml.safe_dump(values, sort_keys=False)


def record_json(record: Any) -> str:
    return TypeAdapter(type(record)).dump_json(record, indent=2).decode() + "\n"


def read_record(path: Path, kind: type[Record]) -> Record:
    """Read a JSON file that we wrote, checking its types: a run may come from a stranger's machine."""
    try:
        return TypeAdapter(kind).validate_json(path.read_bytes())
    except ValidationError as error:
        raise OvernightError(
            f"{path} is damaged: {error.errors()[0]['msg']}.", "Restore it from a copy, or train again."
        ) from None
