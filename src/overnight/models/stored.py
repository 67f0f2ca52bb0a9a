"""Check a run's tokenizer and finished weights against what the run recorded. Nothing here loads torch."""

import json
from pathlib import Path

from safetensors import SafetensorError, safe_open

from overnight.data.tokenizer import Tokenizer
from overnight.errors import OvernightError
from overnight.files import file_sha256
from overnight.run import Run


class LostFile(OvernightError):
    """A file is missing or damaged, and `resume` writes it again if it can."""

    def __init__(self, run: Run, path: Path) -> None:
        super().__init__(
            f"{path} is {'damaged' if path.exists() else 'missing'}.",
            f"To write it again: {run.command('resume')}",
        )

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return OvernightError, (self.cause, self.remedy)  # It is pickled on its way to other ranks.


def read_run_tokenizer(run: Run) -> Tokenizer:
    """Return the run's tokenizer, and refuse any other: its ids would be read as other text."""
    run.require_plan()
    try:
        tokenizer = Tokenizer.load(run.tokenizer_path)
    except (OvernightError, OSError):
        raise LostFile(run, run.tokenizer_path) from None
    if not _is_own(run, tokenizer):
        raise OvernightError(
            f"{run.tokenizer_path} is not the tokenizer that this run was trained with.",
            f"Move it away, and have the run's own written again: {run.command('resume')}",
        )
    tokenizer.inherit_template(run.base_path)
    return tokenizer


def _is_own(run: Run, tokenizer: Tokenizer) -> bool:
    if (recorded := run.frozen) and recorded.tokenizer_sha256:
        return recorded.tokenizer_sha256 == run.tokenizer_sha256()
    return tokenizer.vocab_size == run.require_plan().vocab_size


def require_sound_model(run: Run) -> None:
    """Refuse a `model.safetensors` that cannot be read, or that differs from the finished run's checkpoint."""
    try:
        with safe_open(run.model_path, "numpy"):
            pass
    except (SafetensorError, OSError):
        raise LostFile(run, run.model_path) from None
    stored = final_weights(run) if run.finished else None
    if stored and file_sha256(run.model_path) != stored[1]:
        is_one_file = stored[0].is_file() and stored[0].samefile(run.model_path)  # `clean` has linked them.
        if is_one_file or sound_final_weights(run):
            raise LostFile(run, run.model_path)


def sound_final_weights(run: Run) -> Path | None:
    """Return the checkpoint's file that the finished model is a copy of, if it is still there and sound."""
    stored = final_weights(run)
    return stored[0] if stored and stored[0].is_file() and file_sha256(stored[0]) == stored[1] else None


def final_weights(run: Run) -> tuple[Path, str] | None:
    """Return the checkpoint's file that the finished model is a copy of, and its recorded checksum."""
    if (result := run.result) is None:
        return None
    folder = run.checkpoints_path / f"step-{result.steps}"
    try:
        state = json.loads((folder / "state.json").read_bytes())
        is_last = state["position"].get("best_step") in (None, result.steps)
        name = "model.safetensors" if is_last else "best.safetensors"
        return folder / name, state["sha256"][name]
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None
