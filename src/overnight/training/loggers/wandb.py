"""A run folder is one run of Weights & Biases, however often and wherever it is resumed."""

import atexit
import dataclasses
import os
import uuid
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import psutil

from overnight import files
from overnight.config import Settings
from overnight.errors import OvernightError, import_extra, shell_command
from overnight.reporter import Reporter
from overnight.run import Run, read_record, record_json
from overnight.tail import Tail
from overnight.training.loggers.logger import BATCH_BYTES, Logger, grouped, rows_of

_LOG_IN = "Run `wandb login` or set WANDB_API_KEY. To log to disk and upload later, set WANDB_MODE=offline."
_SHARED_VARIABLES = (
    "MODE",
    "BASE_URL",
    "ENTITY",
    "PROJECT",
    "NAME",
    "NOTES",
    "TAGS",
    "RUN_GROUP",
    "JOB_TYPE",
)
_UPLOAD_SECONDS = 45


@dataclass(frozen=True)
class _Sent:
    id: str
    project: str
    entity: str | None
    step: int = 0


class WeightsAndBiases(Logger):
    """W&B's history can only grow, so a step that is trained again keeps the figures that it had first."""

    @staticmethod
    def check() -> None:
        settings = _user_settings()
        if _is_online(settings) and not (settings.identity_token_file or api_key()):
            raise OvernightError("--log wandb needs a login to Weights & Biases.", _LOG_IN)

    def __init__(self, run: Run, origin: float, reporter: Reporter) -> None:
        wandb, user = import_extra("wandb", "wandb"), _user_settings()
        self._run, self._place, self._record_path = run, Tail(), run.path / "wandb" / "sent.json"
        sent = _Sent(user.run_id or uuid.uuid4().hex[:12], user.project or "overnight", user.entity)
        if self._record_path.exists():
            sent = read_record(self._record_path, _Sent)
        self._record(sent)
        self._client = wandb.init(
            id=sent.id,
            project=sent.project,
            entity=sent.entity,
            name=user.run_name or run.path.name,
            dir=os.environ.get("WANDB_DIR") or run.path,
            resume="allow",
            reinit="create_new",  # A program that calls us may have a run of its own.
            config=run.settings.model_dump(mode="json", exclude_none=True, exclude={"slurm", "ssh", "vast"}),
            # The console and the command line may hold credentials. Links cannot be fetched from a host.
            settings=wandb.Settings(
                console="off",
                silent=True,
                x_disable_meta=True,
                disable_git=True,
                save_code=False,
                x_save_requirements=False,
                symlink=False,
                finish_timeout=_UPLOAD_SECONDS,
                finish_timeout_raises=True,
            ),
        )
        if _is_online(user):  # The server knows best what has reached it.
            self._record(dataclasses.replace(sent, step=self._client.step - 1))
            reporter.info(f"Weights & Biases: {self._client.url}")
        elif self._client.offline:
            command = shell_command("wandb", "sync", self._client.settings.sync_dir)
            reporter.info(f"Weights & Biases is offline. To upload this log afterwards: {command}")

    def advance(self) -> bool:
        lines, self._place, _ = self._place.read(self._run.metrics_path, BATCH_BYTES)
        if rows := [row for row in rows_of(lines) if row["step"] > self._sent.step]:
            for row in rows:
                self._client.log(grouped(row), step=row["step"], commit=True)
            self._record(dataclasses.replace(self._sent, step=rows[-1]["step"]))
        return bool(lines)

    def close(self) -> None:
        if self._run.finished and (result := self._run.result):
            final = {
                "final/val_loss": result.valid_loss,
                "final/val_bits_per_byte": result.valid_bits_per_byte,
                "final/parameters": result.parameters,
            }
            self._client.summary.update({key: value for key, value in final.items() if value is not None})
        self._client.finish()

    @staticmethod
    def abandon() -> None:
        atexit.register(
            _end_service
        )  # It runs before W&B's own hook, which would wait for the service forever.

    def _record(self, sent: _Sent) -> None:
        self._sent = sent
        files.write_text(self._record_path, record_json(sent))


def _end_service() -> None:
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if child.name().startswith("wandb-core"):
                child.kill()
    with suppress(Exception):  # Or W&B's hook would print a traceback about the lost connection.
        import_extra("wandb", "wandb").teardown()


def api_key() -> str | None:
    """Return the key with which this machine would log online."""
    settings = _user_settings()
    if not _is_online(settings):
        return None
    wandb = import_extra("wandb", "wandb")
    try:
        return settings.api_key or wandb.sdk.lib.wbauth.read_netrc_auth(host=settings.base_url)
    except wandb.Error as error:
        raise OvernightError(f"The login to Weights & Biases cannot be used: {error}", _LOG_IN) from None


def shared_variables(settings: Settings) -> dict[str, str]:
    """Return those of W&B's environment variables that hold on another machine too. None is a secret."""
    names = [f"WANDB_{name}" for name in _SHARED_VARIABLES if "wandb" in settings.training.loggers]
    return {name: os.environ[name] for name in names if name in os.environ}


def _user_settings() -> Any:
    """Read what `wandb.init` would, which also starts a service and asks the server."""
    wandb = import_extra("wandb", "wandb")
    try:
        settings = wandb.Settings()
        settings.update_from_system_settings()
        settings.update_from_env_vars(dict(os.environ))
    except (ValueError, wandb.Error) as error:
        raise OvernightError(
            f"Weights & Biases refuses its settings: {error}", "Correct the WANDB_ environment variables."
        ) from None
    return settings


def _is_online(settings: Any) -> bool:
    return settings.mode not in ("offline", "dryrun", "disabled")
