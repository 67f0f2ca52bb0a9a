"""A run's folder: where its files are, and the one way to read and write its records."""

import dataclasses
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from overnight import files, migrations
from overnight.config import RunConfig, Settings, read_settings_file, validate_settings
from overnight.config.strict_yaml import read_yaml
from overnight.errors import OvernightError, shell_command
from overnight.run import creating, registry
from overnight.run.config_file import frozen_settings, problem_with, settings_yaml
from overnight.run.records import (
    BaseRecord,
    Frozen,
    Manifest,
    Plan,
    SourceResult,
    Teaching,
    TextRecord,
    TrainResult,
    read_record,
    record_json,
)

# Long enough for the workers of a launcher that was just killed to notice, and save.
_LOCK_WAIT_SECONDS = 3
# In a checkpoint. `clean` leaves the empty second file in place of the first, so that a loss is still known as one.
OPTIMIZER, OPTIMIZER_REMOVED = "optimizer.safetensors", "optimizer-removed.txt"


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
        self.reference_path = self.path / "reference.safetensors"
        self.lock_path = self.path / ".lock"
        self.base_path = self.path / "base"
        self.pretrained_path = self.path / "pretrained"
        self.questions_path = self.path / "questions"
        self.conversations_path = self.questions_path / "conversations.jsonl"
        self.journal_path = self.questions_path / "journal.jsonl"
        self._teaching_path = self.questions_path / "teaching.json"
        self._base_record_path = self.path / "base.json"
        self._manifest_path = self.path / self.MANIFEST

    @staticmethod
    def is_run(path: str | Path) -> bool:
        return Path(path, "run.json").expanduser().is_file()

    @classmethod
    def open(cls, path: str | Path) -> "Run":
        if not cls.is_run(path):
            if Path(path, creating.MARK).expanduser().exists():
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
    def create(
        cls,
        path: Path,
        settings: Settings,
        fill: Callable[["Run"], None] | None = None,
        stages: Sequence[str] = (),
    ) -> "Run":
        """Make a run's folder, in which `fill` puts any base, and the runs of any earlier `stages`."""
        run = cls(path)
        if cls.is_run(path):
            raise OvernightError(
                f"{run.path} already holds a run.",
                f"Choose another --out, or resume it: {run.command('resume')}",
            )
        with creating.creating(run.path, stages):
            run.write_settings(settings)
            if fill:
                fill(run)
            run._write_manifest(Manifest(migrations.FORMAT, list(stages)))
        registry.register(run.path)
        return run

    def discard(self) -> None:
        """Undo `create`, for a run that could not be planned."""
        files.remove(self.questions_path)
        creating.discard(self.path, self._manifest().stages)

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
            registry.register(self.path)  # It may have been moved, or made by an earlier release.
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
        folder = self.whole.path if name in ("resume", "status") else self.path
        path = str(folder.absolute() if str(folder).startswith("-") else folder)
        return shell_command("overnight", name, path, *arguments)

    @property
    def repeat_command(self) -> str:
        return shell_command("overnight", "train", "--config", str(self.config_path))

    @property
    def stages(self) -> "list[Run]":
        """The runs that come before this one in its budget, such as pretraining, unless they were deleted."""
        names = self._manifest().stages if self.is_run(self.path) else []
        return [Run(self.path / name) for name in names if self.is_run(self.path / name)]

    @property
    def current(self) -> "Run":
        """The stage that trains next. Until that is this run, its `config.yaml` is the request for them all."""
        waited_for = (stage for stage in self.stages if self.plan is None and not stage.finished)
        return next(waited_for, self)

    @property
    def parent(self) -> "Run | None":
        """The run that this one is an earlier stage of."""
        path = self.path if self.path.name not in ("", "..") else self.path.resolve()
        with suppress(OvernightError):
            if path in [stage.path for stage in Run(path.parent).stages]:
                return Run(path.parent)
        return None

    @property
    def whole(self) -> "Run":
        """The run that waits for this stage, or else this run."""
        with suppress(OvernightError):
            if (parent := self.parent) and parent.current.path.samefile(self.path):
                return parent
        return self

    @property
    def earlier_seconds(self) -> float:
        """What the finished stages took of a time budget. Their clock goes on in this run."""
        ended = [self.teaching, *(stage.result for stage in self.stages)]
        return max((each.seconds for each in ended if each), default=0.0)

    @property
    def teaching(self) -> Teaching | None:
        """Only an assistant has this record, from when its teacher is first asked."""
        return read_record(self._teaching_path, Teaching) if self._teaching_path.exists() else None

    def members(self) -> "list[Run]":
        """Return the runs in this folder's own folders: its earlier stages, or a sweep's trials."""
        return self.stages

    def folders(self) -> "dict[str, Run]":
        """Return every run in this folder at any depth, and last this one, by the prefix of its files' names."""
        inner = {
            f"{member.path.name}/{inside}": run
            for member in self.members()
            for inside, run in member.folders().items()
        }
        return inner | {"": self}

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
        return RunConfig.of(self.settings, plan.vocab_size)

    def check_config(self) -> None:
        """Refuse a `config.yaml` that was cut short, or that describes another model than the one trained."""
        settings = self.settings
        written = migrations.lift("settings", read_yaml(self.config_path), self.config_path)
        if problem := problem_with(written, settings, self._manifest()):
            raise self._bad_config(problem)

    def _bad_config(self, problem: str) -> OvernightError:
        return OvernightError(
            f"{self.config_path} is damaged or was edited. {problem}",
            "Undo the edit, or restore it from a copy.",
        )

    @property
    def plan(self) -> Plan | None:
        """The plan is None until the automatic choices have been made."""
        return self._manifest().plan

    @property
    def base(self) -> BaseRecord | None:
        """The base is None for a run from scratch, and for a later stage that has not begun."""
        if self.settings.base is None or (not self._base_record_path.exists() and self.plan is None):
            return None
        return read_record(self._base_record_path, BaseRecord)

    @property
    def texts(self) -> list[TextRecord]:
        """The record of each of the run's caches, in the order of its sources. Replayed text comes last."""
        plan = self.require_plan()
        return [plan.text, *plan.mixed_in]

    @property
    def own_texts(self) -> list[TextRecord]:
        return self.texts[: len(self.settings.data.weights or [1])]

    @property
    def validation_identity(self) -> frozenset[str]:
        """The identity is the same for runs that are scored on the same text."""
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

    def write_teaching(self, teaching: Teaching) -> None:
        files.write_text(self._teaching_path, record_json(teaching))

    def write_base(self, base: BaseRecord) -> None:
        files.write_text(self._base_record_path, record_json(base))

    def write_plan(self, plan: Plan) -> None:
        manifest = self._manifest()
        if manifest.plan is None:
            frozen = Frozen(frozen_settings(self.settings), self.tokenizer_sha256())
            manifest = dataclasses.replace(manifest, frozen=frozen)
        self._write_manifest(dataclasses.replace(manifest, plan=plan))
        data, caches = (settings := self.settings).data, [text.cache for text in self.texts]
        # A cache that the settings name has no sources in them, and --dedup ties a mixture's parts together.
        given = caches if data.weights and data.dedup else [*data.sources, *(settings.training.replay or [])]
        registry.pin(self.path, [cache for cache in caches if cache in given])

    def record_tokenizer(self) -> None:
        """Accept the tokenizer that was just written again: another version of the library may spell it otherwise."""
        if frozen := self.frozen:
            frozen = dataclasses.replace(frozen, tokenizer_sha256=self.tokenizer_sha256())
            self._write_manifest(dataclasses.replace(self._manifest(), frozen=frozen))

    def tokenizer_sha256(self) -> str | None:
        """Return a checksum that ignores the file's layout, or None if it cannot be read."""
        try:
            return files.json_sha256(self.tokenizer_path)
        except (OSError, ValueError):
            return None

    @property
    def frozen(self) -> Frozen | None:
        """The frozen settings are None until the automatic choices have been made."""
        return self._manifest().frozen

    def write_result(self, result: TrainResult) -> None:
        budget = self.settings.budget
        self._write_manifest(dataclasses.replace(self._manifest(), result=result, finished_budget=budget))
        registry.pin(self.path, [])

    def metrics(self) -> Iterator[dict[str, Any]]:
        """Yield a row for each step so far. A line that is damaged, or still being written, is passed over."""
        if self.metrics_path.exists():
            with self.metrics_path.open("rb") as lines:
                for line in lines:
                    with suppress(ValueError):
                        row = json.loads(line)
                        if isinstance(row, dict) and isinstance(row.get("step"), int):
                            yield row

    def _manifest(self) -> Manifest:
        return read_record(self._manifest_path, Manifest, "run")

    def _write_manifest(self, manifest: Manifest) -> None:
        files.write_text(self._manifest_path, record_json(manifest))
