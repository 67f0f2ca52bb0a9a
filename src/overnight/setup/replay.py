"""The second source that `--replay` mixes in by weight: a token cache of its own, with the run's tokenizer."""

import dataclasses
from pathlib import Path

from overnight.config import DataSettings, TrainingSettings
from overnight.data.cache import TOKENIZER, TokenCache, is_cache
from overnight.data.tokenizer import Tokenizer
from overnight.errors import OvernightError
from overnight.planning.choices import Choice
from overnight.reporter import Reporter
from overnight.run import Run, TextRecord
from overnight.setup.dataset import Dataset, prepared_cache
from overnight.setup.recovery import accept_rebuilt, find_cache, record_text

_USUAL_SHARE = 0.05
# For a time budget that goes faster than expected, and for a run that is extended.
_SPARE = 2


def pin_replay(training: TrainingSettings, reporter: Reporter) -> TrainingSettings:
    """Check that the text is there, and name it in a way that holds from any folder."""
    if not training.replay:
        return training
    dataset = Dataset(DataSettings(sources=training.replay), reporter)
    dataset.warn_of_skipped_files()
    share = _USUAL_SHARE if training.replay_share is None else training.replay_share
    return training.replace(replay=dataset.absolute.sources, replay_share=share)


def check_replay_tokenizer(training: TrainingSettings, tokenizer: Tokenizer) -> None:
    cache = prepared_cache(DataSettings(sources=training.replay or []))
    if cache and cache.tokenizer.to_json() != tokenizer.to_json():
        raise OvernightError(
            f"The cache {cache.path} was made with another tokenizer than the model's.",
            "Give --replay the text itself, or prepare it with --tokenizer MODEL.",
        )


def prepare_replay(run: Run, choice: Choice, main: TokenCache, reporter: Reporter) -> TextRecord | None:
    training = choice.config.training
    if training.replay_share is None:
        return None
    check_replay_tokenizer(training, main.tokenizer)
    needed = max(1, round(_SPARE * choice.tokens * training.replay_share))
    cache = _build(run, main.path / TOKENIZER, needed, reporter)
    cache.require_rows(run.base.vocab_size if run.base else main.vocab_size)
    if cache.train_tokens <= choice.config.model.context:
        raise OvernightError(
            f"There is too little text to replay: {cache.train_tokens:,} tokens, which is less than one sequence.",
            "Give --replay more text.",
        )
    return record_text(cache, needed)


def recover_replay(run: Run, reporter: Reporter) -> TextRecord | None:
    """Return the record of the cache that the run replays, which is built again if it has gone."""
    if (record := run.replay) is None:
        return None
    if found := find_cache(record):
        return dataclasses.replace(record, cache=str(found.path))
    remedy = f"If it has moved, say where: {run.command('resume', '--set', 'training.replay=PATH')}"
    try:
        cache = _build(run, run.tokenizer_path, record.requested_tokens, reporter)
    except OvernightError as error:
        raise OvernightError(f"The replayed text cannot be read again: {error.cause}", remedy) from None
    if not accept_rebuilt(run, cache, record, reporter):
        raise OvernightError("The replayed text is no longer what this run was trained on.", remedy)
    return record_text(cache, record.requested_tokens)


def _build(run: Run, tokenizer: Path, tokens: int | None, reporter: Reporter) -> TokenCache:
    settings = run.settings
    data = DataSettings(sources=settings.training.replay or [], workers=settings.data.workers)
    if not any(map(is_cache, data.sources)):
        data = data.replace(tokenizer=str(tokenizer))
    return Dataset(data, reporter).cache(None, tokens, 0)
