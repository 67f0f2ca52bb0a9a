"""The general text that `--replay` mixes in: a second token cache, with the same tokenizer."""

import dataclasses
from pathlib import Path

from overnight.config import DataSettings, TrainingSettings
from overnight.data.cache import TOKENIZER, TokenCache, is_cache
from overnight.data.tokenizer import Tokenizer
from overnight.errors import OvernightError
from overnight.planning.choices import Choice
from overnight.reporter import Reporter
from overnight.run import BaseRecord, Run
from overnight.setup.dataset import Dataset
from overnight.setup.recovery import accept_rebuilt, find_cache, record_text

_USUAL_SHARE = 0.05
# For a time budget that goes faster than expected, and for a run that is extended.
_SPARE = 2


def pin_replay(training: TrainingSettings, tokenizer: Tokenizer, reporter: Reporter) -> TrainingSettings:
    """Check that the text is there, and name it in a way that holds from any folder."""
    if not training.replay:
        return training
    dataset = Dataset(DataSettings(sources=training.replay), reporter)
    dataset.warn_of_skipped_files()
    if dataset.prepared and dataset.prepared.tokenizer.to_json() != tokenizer.to_json():
        raise OvernightError(
            f"The cache {dataset.prepared.path} was made with another tokenizer than the model's.",
            "Give --replay the text itself, or prepare it with --tokenizer MODEL.",
        )
    share = _USUAL_SHARE if training.replay_share is None else training.replay_share
    return training.replace(replay=dataset.absolute.sources, replay_share=share)


def prepare_replay(run: Run, base: BaseRecord, choice: Choice, main: TokenCache, reporter: Reporter) -> None:
    needed = max(1, round(_SPARE * choice.tokens * (choice.config.training.replay_share or 0)))
    cache = _build(run, main.path / TOKENIZER, needed, reporter)
    cache.require_rows(base.vocab_size)
    if cache.train_tokens <= choice.config.model.context:
        raise OvernightError(
            f"There is too little text to replay: {cache.train_tokens:,} tokens, which is less than one sequence.",
            "Give --replay more text.",
        )
    run.write_base(dataclasses.replace(base, replay=record_text(cache, needed)))


def recover_replay(run: Run, reporter: Reporter) -> Path | None:
    """The cache that the run replays: where it was, or built again."""
    if run.base is None or (record := run.base.replay) is None:
        return None

    if found := find_cache(record):
        return found.path
    remedy = f"If it has moved, say where: {run.command('resume', '--set', 'training.replay=PATH')}"
    try:
        cache = _build(run, run.tokenizer_path, record.requested_tokens, reporter)
    except OvernightError as error:
        raise OvernightError(f"The replayed text cannot be read again: {error.cause}", remedy) from None
    if not accept_rebuilt(run, cache, record, reporter):
        raise OvernightError("The replayed text is no longer what this run was trained on.", remedy)
    run.write_base(dataclasses.replace(run.base, replay=record_text(cache, record.requested_tokens)))
    return cache.path


def _build(run: Run, tokenizer: Path, tokens: int | None, reporter: Reporter) -> TokenCache:
    settings = run.settings
    data = DataSettings(sources=settings.training.replay or [], workers=settings.data.workers)
    if not any(map(is_cache, data.sources)):
        data = data.replace(tokenizer=str(tokenizer))
    return Dataset(data, reporter).cache(None, tokens, 0)
