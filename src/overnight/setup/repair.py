"""Write a run's tokenizer and finished model again, from its cache and its last checkpoint."""

import shutil
from contextlib import suppress

from overnight import files
from overnight.errors import OvernightError
from overnight.models.stored import LostFile, read_run_tokenizer, require_sound_model, sound_final_weights
from overnight.reporter import Reporter
from overnight.run import Run
from overnight.setup.recovery import recover_caches


def refuse_edited(run: Run) -> None:
    """Refuse a run whose settings or tokenizer were changed. What was only lost is left to `repair`."""
    run.check_config()
    (run := run.current).check_config()
    if run.plan is not None:
        with suppress(LostFile):
            read_run_tokenizer(run)


def repair(run: Run, reporter: Reporter) -> bool:
    """Write what is lost again. Return False if only training from an earlier checkpoint can give the model."""
    if (run := run.current).plan is None:
        return True
    try:
        read_run_tokenizer(run)
    except LostFile as lost:
        with run.locked():
            _restore_tokenizer(run, lost, reporter)
    try:
        if run.result is not None:  # An unfinished run writes its model with its next checkpoint.
            require_sound_model(run)
    except LostFile as lost:
        with run.locked():
            return _restore_model(run, lost, reporter)
    return True


def _restore_tokenizer(run: Run, lost: LostFile, reporter: Reporter) -> None:
    try:
        cache = recover_caches(run, reporter)[0]
    except OvernightError as error:
        raise OvernightError(
            f"{lost.cause} It cannot be made again from the run's text. {error.cause}",
            f"Restore it from a copy. {error.remedy}",
        ) from None
    cache.tokenizer.save(run.tokenizer_path)
    run.record_tokenizer()
    reporter.warn(f"{lost.cause} It was written again from the token cache.")


def _restore_model(run: Run, lost: LostFile, reporter: Reporter) -> bool:
    if weights := sound_final_weights(run):
        with files.publishing(run.model_path) as draft:
            shutil.copyfile(weights, draft)
        reporter.warn(f"{lost.cause} It was written again from {weights.parent.name}.")
        return True
    if not any(run.checkpoints_path.glob("step-*")):
        again = f"train again: {run.repeat_command}"
        raise OvernightError(
            f"{lost.cause} The run has no checkpoint left.", f"Restore it from a copy, or {again}"
        )
    reporter.warn(
        f"{lost.cause} The checkpoint that held it is lost too, so the last steps must be repeated."
    )
    return False
