"""Plan a sweep's runs as `train` would, but with one cache and one validation text for them all, and price them."""

import dataclasses
import json
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from overnight.comparison.folder import SweepFolder, Trial, lack_of_room
from overnight.config import DataSettings, Settings
from overnight.data.cache import TokenCache, text_version
from overnight.data.cache.document_types import document_type
from overnight.data.cache.leaks import without_leaks
from overnight.data.sources.corpus import read_documents
from overnight.errors import OvernightError
from overnight.planning.budgets import tokens_needed
from overnight.planning.choices import RunPlan
from overnight.planning.facts import Facts
from overnight.planning.speed import Machine
from overnight.planning.stages import Stage, plan_stages, stepping_seconds
from overnight.reporter import Reporter, SilentReporter
from overnight.run import Run, TextRecord
from overnight.setup.mixture import Mixture
from overnight.setup.recovery import find_cache
from overnight.setup.request import OpenRequest, reopen
from overnight.units import format_amount, format_count, format_dollars, format_duration

# A time budget's tokens are estimated for a typical machine, and the real one may be this much faster.
_SPARE_FOR_SPEED = 3
_SHARE_OF_FEW_CONVERSATIONS = "5%"
_DEVICES = {"cpu": "CPU", "cuda": "GPU", "mps": "Apple GPU"}


@dataclass(frozen=True)
class Planned:
    """A pending trial, with what it is expected to train."""

    trial: Trial
    run: Run
    stages: list[Stage]

    @property
    def plan(self) -> RunPlan:
        """The plan of the first stage, which reads the sweep's text."""
        return self.stages[0].plan

    @property
    def needed(self) -> float:
        """The tokens that the trial's cache must hold."""
        budget = self.plan.config.budget
        tokens = tokens_needed(budget, self.plan.tokens) or float("inf")
        return tokens * _SPARE_FOR_SPEED if budget.time else tokens

    def seconds(self, machine: Machine, devices: int = 1) -> float:
        """The time that the trial adds to a sweep on that many devices. A time budget takes them all."""
        stepping = sum(stepping_seconds(stage.plan, machine) for stage in self.stages)
        return self.stages[-1].settings.budget.time or stepping / devices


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
    with TemporaryDirectory() as scratch:
        planner = _TrialPlanner(folder, machine, reporter)
        shared = [planner.share_text(trials, Path(scratch)) for trials in groups.values()]
    texts = [text for text in shared if text]
    if planned := [each for text in texts for each in text.planned]:
        # Fine-tuning within a time budget scores as much as there is time for.
        scored = [run.read_config().training.valid_bytes for run in folder.runs()[:1]]
        least = min(scored or [each.stages[-1].plan.config.training.valid_bytes for each in planned])
        _pin([each.run for each in planned], "training", valid_bytes=least)
    return texts


class _TrialPlanner:
    def __init__(self, folder: SweepFolder, machine: Machine, reporter: Reporter) -> None:
        self._folder, self._machine, self._reporter = folder, machine, reporter
        self._opened: dict[str, OpenRequest] = {}

    def share_text(self, trials: Sequence[Trial], scratch: Path) -> SharedText | None:
        """Plan twice, as `train` does: to pin what is prepared, and again with the text counted."""
        runs = [_first_stage(Run.open(self._folder.run_of(trial).path)) for trial in trials]
        # A run that has begun has every choice frozen, and a new one says best what was asked.
        new = [
            run for trial, run in zip(trials, runs, strict=True) if trial.state == "pending" and not run.plan
        ]
        if earlier := _earlier_caches(runs):
            _pin(new, "data", **dict(earlier))
        if not (planned := self._plan([trial for trial in trials if trial.state == "pending"])):
            return None
        facts, record = [each.stages[0].facts for each in planned], self._folder.read()
        if any(each.text.vocab_size is None for each in facts):
            chosen = statistics.median_high(each.plan.config.model.vocab_size for each in planned)
            _pin(
                new,
                "data",
                vocab_size=next(filter(None, (run.settings.data.vocab_size for run in runs)), chosen),
            )
        if not (planned := self._plan([each.trial for each in planned], scratch)):
            return None
        if facts[0].streamed and "data.train_tokens" not in (*record.shared, *record.varied):
            # How much of a stream is read decides its validation text.
            most = max(*(each.needed for each in planned), *(r.settings.data.train_tokens or 0 for r in runs))
            if most < float("inf"):
                _pin(new, "data", train_tokens=int(most))
        # Each run prepares for itself what it replays, which has no part in the ranking.
        mixture = Mixture(Settings(data=earlier or (new or runs)[0].settings.data), self._reporter)
        return SharedText(mixture, planned, [run for run in runs if run.plan])

    def _open(self, run: Run) -> OpenRequest:
        """Runs that read the same text open it once. Only the first stage's own settings are sure to name it."""
        first, later = _first_stage(run), run.settings.later
        settings = first.settings.replace(budget=run.settings.budget, **later) if later else first.settings
        key = repr(
            (settings.data, settings.training.replay, settings.training.replay_share, later and settings)
        )
        if key not in self._opened:
            self._opened[key] = reopen(settings, first.base, self._reporter)
        if settings.data.has_preferences:
            raise OvernightError(
                "A sweep ranks by bits per byte, so it cannot rank runs on preferences.",
                "Train each, and compare their accuracies. To sweep on the chosen answers, add --conversations.",
            )
        return dataclasses.replace(self._opened[key], settings=settings, base=first.base)

    def _plan(self, trials: Sequence[Trial], scratch: Path | None = None) -> list[Planned]:
        planned = []
        for trial in trials:
            opened = self._open(run := self._folder.run_of(trial))
            try:
                facts = opened.counted(scratch=scratch) if scratch else opened.facts
                planned.append(Planned(trial, run, self._stages(facts)))
            except (OvernightError, OSError) as error:
                refuse(self._folder, error, trial)
        return planned

    def _stages(self, facts: Facts) -> list[Stage]:
        """Only the real machine may find a time budget too short, so a faster one stands in where this does."""
        seconds = facts.settings.budget.time or 0
        try:
            return plan_stages(facts, self._machine, seconds)
        except OvernightError:
            return plan_stages(facts, Machine(self._machine.kind, 1e15, pace=0.05), seconds)


def refuse(folder: SweepFolder, error: OvernightError | OSError, *trials: Trial) -> None:
    """Record why these trials cannot train. A full disk or a failing system is no fault of theirs."""
    if cause := lack_of_room(error):
        raise folder.out_of_room(cause) from None
    if not isinstance(error, OvernightError):
        raise error
    folder.update(*(trial.refused(error) for trial in trials))


def _first_stage(run: Run) -> Run:
    return (run.stages or [run])[0]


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


def _pin(runs: Sequence[Run], section: str, **values: object) -> None:
    for run in (run for run in runs if run.plan is None):
        settings = run.settings
        if (pinned := getattr(settings, section).replace(**values)) != getattr(settings, section):
            run.write_settings(settings.replace(**{section: pinned}))


def prepare_texts(folder: SweepFolder, texts: Sequence[SharedText], reporter: Reporter) -> None:
    """Make each cache for its largest run, outside any time budget, and refuse scores that would not compare."""
    validation = {run.validation_identity for run in folder.runs()}
    for text in texts:
        largest = max(text.planned, key=lambda each: each.needed).plan
        if largest.config.budget.time:
            largest = dataclasses.replace(largest, tokens=largest.tokens * _SPARE_FOR_SPEED)
        try:
            caches = _with_validation(text, reporter).caches_for(largest, largest.config.model.vocab_size)
        except OvernightError as error:
            if len(texts) == 1 and not (folder.runs() or lack_of_room(error)):
                raise
            refuse(folder, error, *(each.trial for each in text.planned))
            continue
        if not all(all(map(_same_text, caches, run.texts)) for run in text.begun):
            raise OvernightError(
                f"The text is not the one that the earlier runs of {folder.path} had: it has changed, or a"
                " larger budget reads more of it.",
                "Choose another --out.",
            )
        if text.planned[0].run.stages:  # Only the last stage is ranked, and it has text of its own.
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
        validation.add(frozenset(cache.manifest.held_out.sha256 for cache in caches))
    if len(validation) > 1:
        raise OvernightError(
            "These runs would be scored on different validation text, so their scores could not be compared.",
            "Name one text for them all with --valid, in a new --out.",
        )


def _with_validation(text: SharedText, reporter: Reporter) -> Mixture:
    """`train` learns every one of a few conversations, which would leave a sweep nothing to rank by."""
    last = text.planned[0].stages[-1]
    is_staged = len(text.planned[0].stages) > 1
    if not _has_too_few_to_split(Mixture(last.settings, reporter) if is_staged else text.mixture):
        return text.mixture
    share = _SHARE_OF_FEW_CONVERSATIONS
    reporter.info(f"A sweep ranks by validation text, so it sets data.valid_size={share}.")
    _pin([each.run for each in text.planned], "data", valid=[], valid_size=share)
    if is_staged:  # The first stage has settings of its own.
        return text.mixture
    return Mixture(Settings(data=text.mixture.settings.data.replace(valid_size=share)), reporter)


def _has_too_few_to_split(mixture: Mixture) -> bool:
    data, fewest = mixture.settings.data, document_type(mixture.settings.data).fewest_to_split
    if document_type(data).divisible or data.valid or data.valid_size is not None:
        return False
    return not any(
        opened.prepared
        or (opened.streamed and not data.documents)
        or opened.corpus.valid
        or len(set(islice(read_documents(opened.corpus, SilentReporter()), 10 * fewest))) >= fewest
        for opened in mixture.own
    )


def _same_text(cache: TokenCache, record: TextRecord) -> bool:
    covered = record.fingerprinted_tokens
    return (
        cache.manifest.held_out.sha256 == record.validation_sha256
        and covered <= cache.train_tokens
        and cache.fingerprint(covered) == record.fingerprint
    )


def describe_cost(
    folder: SweepFolder, planned: Sequence[Planned], machine: Machine, workers: int | None, devices: int = 1
) -> str:
    """A run that was interrupted counts whole. `workers` is None where the machine is not yet known."""
    trials = folder.read().trials
    refused = sum(trial.state == "refused" for trial in trials)
    counts = {"done": len(trials) - len(planned) - refused, "refused": refused, "to train": len(planned)}
    runs = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
    if workers:
        runs += f", {workers} side by side" if workers > 1 else ", one at a time"
    plans = [stage.plan for each in planned for stage in each.stages]
    tokens = sum(plan.tokens for plan in plans)
    flops = sum(plan.tokens * plan.config.model.flops_per_token() for plan in plans)
    seconds = dollars = 0.0
    for each in planned:
        taken = each.seconds(machine, devices)
        seconds += taken
        dollars += taken / 3600 * (each.plan.config.price or 0)
    cost = format_duration(max(1, seconds)) + (f" and {format_dollars(dollars)}" if dollars else "")
    if all(each.plan.config.budget.time for each in planned):
        cost = f"{cost} in all, for roughly {format_count(tokens)} tokens"
    else:
        cost = (
            f"{format_count(tokens)} tokens and {flops:.2g} FLOPs in all:"
            f" roughly {cost} of steps on a typical {_DEVICES[machine.kind]}"
        )
    return f"Sweep     {format_amount(len(trials), 'run')}: {runs}\nCost      {cost}"
