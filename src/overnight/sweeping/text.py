"""One cache and one validation text for all of a sweep's runs, and what training on them will cost."""

import dataclasses
import json
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from overnight.comparison.folder import SweepFolder, Trial, lack_of_room
from overnight.config import DataSettings, Settings
from overnight.data.cache import TokenCache, text_version
from overnight.data.cache.document_types import document_type
from overnight.data.cache.leaks import without_leaks
from overnight.errors import OvernightError
from overnight.planning import resolve
from overnight.planning.budgets import tokens_needed
from overnight.planning.choices import Choice
from overnight.planning.corpus import CorpusStats
from overnight.planning.speed import Machine
from overnight.reporter import Reporter
from overnight.run import Run, TextRecord
from overnight.setup.mixture import Mixture
from overnight.setup.recovery import find_cache

# A time budget's tokens are estimated for a typical machine, and the real one may be this much faster.
_SPARE_FOR_SPEED = 3
_SHARE_OF_FEW_CONVERSATIONS = "5%"


@dataclass(frozen=True)
class Planned:
    """A pending trial, with what it is expected to train."""

    trial: Trial
    run: Run
    choice: Choice

    @property
    def needed(self) -> float:
        """The tokens that its cache must hold."""
        budget = self.choice.config.budget
        tokens = tokens_needed(budget, self.choice.tokens) or float("inf")
        return tokens * _SPARE_FOR_SPEED if budget.time else tokens

    def seconds(self, machine: Machine, devices: int = 1) -> float:
        """The time that it adds to a sweep on that many devices. A time budget takes them all."""
        config, batch = self.choice.config, self.choice.config.training.batch_tokens
        steps = max(1, self.choice.tokens / batch)
        return config.budget.time or steps * machine.step_seconds(self.choice.workload, batch) / devices


@dataclass(frozen=True)
class SharedText:
    """The trials that read one cache: all of them, unless the tokenizer or the text is varied."""

    mixture: Mixture
    planned: list[Planned]
    begun: list[Run]


def plan_trials(folder: SweepFolder, machine: Machine, reporter: Reporter) -> list[SharedText]:
    """Give the pending runs the same value of each automatic choice that would part their caches or scores."""
    record = folder.read()
    groups: dict[str, list[Trial]] = {}
    for trial in record.trials:
        if trial.state == "pending" or Run.is_run(folder.run_of(trial).path):
            data = {key: value for key, value in trial.settings.items() if key.startswith(("data.", "base"))}
            groups.setdefault(json.dumps(data, sort_keys=True), []).append(trial)
    texts = []
    for trials in groups.values():
        runs = [Run.open(folder.run_of(trial).path) for trial in trials]
        if not (pending := [trial for trial in trials if trial.state == "pending"]):
            continue
        # A run that has begun has every choice frozen, and a new one says best what was asked.
        new = [run for run in map(folder.run_of, pending) if run.plan is None]
        if earlier := _earlier_caches(runs):
            _pin(new, "data", **dict(earlier))
        mixture = (
            Mixture(Settings(data=earlier), reporter) if earlier else _own_text((new or runs)[0], reporter)
        )
        planned = _plan(folder, pending, mixture, machine)
        if planned and mixture.text().vocab_size is None:
            chosen = statistics.median_high(each.choice.config.model.vocab_size for each in planned)
            size = next(filter(None, (run.settings.data.vocab_size for run in runs)), chosen)
            _pin(new, "data", vocab_size=size)
            planned = _plan(folder, [each.trial for each in planned], mixture, machine)
        if planned and mixture.streamed and "data.train_tokens" not in (*record.shared, *record.varied):
            # How much of a stream is read decides its validation text.
            most = max(*(each.needed for each in planned), *(r.settings.data.train_tokens or 0 for r in runs))
            if most < float("inf"):
                _pin(new, "data", train_tokens=int(most))
                mixture = _own_text((new or runs)[0], reporter)
        if planned:
            texts.append(SharedText(mixture, planned, [run for run in runs if run.plan]))
    if planned := [each for text in texts for each in text.planned]:
        # Fine-tuning within a time budget scores as much as there is time for.
        scored = [run.read_config().training.valid_bytes for run in folder.runs()[:1]]
        least = min(scored or [each.choice.config.training.valid_bytes for each in planned])
        _pin([each.run for each in planned if each.run.plan is None], "training", valid_bytes=least)
    return texts


def _own_text(run: Run, reporter: Reporter) -> Mixture:
    """Each run prepares for itself what it replays, which has no part in the ranking."""
    return Mixture(Settings(data=run.settings.data), reporter)


def _earlier_caches(runs: Sequence[Run]) -> DataSettings | None:
    """Name the caches that an earlier version made for these runs. This one may read their sources otherwise."""
    for run in runs:
        data = run.settings.data
        if run.plan and run.plan.text.text_version != text_version(data):
            paths = [str(cache.path) for cache in map(find_cache, run.own_texts) if cache]
            if len(paths) == len(run.own_texts):
                return DataSettings(sources=paths, conversations=data.conversations).replace(
                    weights=data.weights
                )
    return None


def _plan(folder: SweepFolder, trials: Sequence[Trial], mixture: Mixture, machine: Machine) -> list[Planned]:
    planned, text = [], mixture.text()
    for trial in trials:
        run = folder.run_of(trial)
        settings = run.settings
        try:
            planned.append(Planned(trial, run, _choose(settings, run, text, machine)))
        except OvernightError as error:
            folder.update(trial.refused(error))
    return planned


def _choose(settings: Settings, run: Run, text: CorpusStats, machine: Machine) -> Choice:
    """Only the real machine may find a time budget too short, so a faster one stands in where this does."""
    seconds = settings.budget.time or 0
    try:
        return resolve(settings, text, machine, seconds, run.base)
    except OvernightError:
        if not seconds:
            raise
        return resolve(settings, text, Machine(machine.kind, 1e15, pace=0.05), seconds, run.base)


def _pin(runs: Sequence[Run], section: str, **values: object) -> None:
    for run in runs:
        settings = run.settings
        if (pinned := getattr(settings, section).replace(**values)) != getattr(settings, section):
            run.write_settings(settings.replace(**{section: pinned}))


def prepare_texts(folder: SweepFolder, texts: Sequence[SharedText], reporter: Reporter) -> None:
    """Make each cache for its largest run, outside any time budget, and refuse scores that would not compare."""
    validation = {run.validation_identity for run in folder.runs() if run.plan}
    for text in texts:
        largest = max(text.planned, key=lambda each: each.needed).choice
        if largest.config.budget.time:
            largest = dataclasses.replace(largest, tokens=largest.tokens * _SPARE_FOR_SPEED)
        try:
            caches = _caches_with_validation(text, largest, reporter)
        except OvernightError as error:
            if cause := lack_of_room(error):
                raise folder.out_of_room(cause) from None
            if len(texts) == 1 and not folder.runs():
                raise
            folder.update(*(each.trial.refused(error) for each in text.planned))
            continue
        if not any(cache.manifest.held_out.size for cache in caches):
            raise OvernightError(
                f"A sweep ranks its runs by validation text, and {caches[0].path} has none.",
                f"Give more text, or prepare the cache with --set data.valid_size={_SHARE_OF_FEW_CONVERSATIONS}.",
            )
        scored = without_leaks(caches, text.mixture.needed(largest), 1, Reporter())
        if not any(next(cache.stored_validation(), None) for cache in scored):
            raise OvernightError(
                "A sweep ranks its runs by validation text, and the training text copies all of that.",
                "Name other text with --valid, or add --dedup, in a new --out.",
            )
        if not all(all(map(_same_text, caches, run.texts)) for run in text.begun):
            raise OvernightError(
                f"The text is not the one that the earlier runs of {folder.path} had: it has changed, or a"
                " larger budget reads more of it.",
                "Choose another --out.",
            )
        validation.add(frozenset(cache.manifest.held_out.sha256 for cache in caches))
    if len(validation) > 1:
        raise OvernightError(
            "These runs would be scored on different validation text, so their scores could not be compared.",
            "Name one text for them all with --valid, in a new --out.",
        )


def _caches_with_validation(text: SharedText, largest: Choice, reporter: Reporter) -> list[TokenCache]:
    """`train` learns every one of a few conversations, which would leave a sweep nothing to rank by."""
    data, vocab_size = text.mixture.settings.data, largest.config.model.vocab_size
    caches = text.mixture.caches_for(largest, vocab_size)
    is_open = (
        not document_type(data).divisible
        and data.valid_size is None
        and not any(each.prepared for each in text.mixture.datasets)
    )
    if not is_open or any(cache.manifest.held_out.size for cache in caches):
        return caches
    reporter.info(
        f"A sweep ranks by validation text, so it sets data.valid_size={_SHARE_OF_FEW_CONVERSATIONS}."
    )
    _pin(
        [each.run for each in text.planned if each.run.plan is None],
        "data",
        valid_size=_SHARE_OF_FEW_CONVERSATIONS,
    )
    split = Settings(data=data.replace(valid_size=_SHARE_OF_FEW_CONVERSATIONS))
    return Mixture(split, reporter).caches_for(largest, vocab_size)


def _same_text(cache: TokenCache, record: TextRecord) -> bool:
    covered = record.fingerprinted_tokens
    return (
        cache.manifest.held_out.sha256 == record.validation_sha256
        and covered <= cache.train_tokens
        and cache.fingerprint(covered) == record.fingerprint
    )
