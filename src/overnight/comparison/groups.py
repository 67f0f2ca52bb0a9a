"""Group runs that differ only in their seed, rank the groups, and tell a difference from the noise of seeds."""

import json
import math
import re
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from overnight.comparison.folder import SweepFolder
from overnight.config import flatten
from overnight.planning.scaling import NoLaw, Point, ScalingLaw, fit_scaling_law
from overnight.run import Run

SEED = "training.seed"
SIGNIFICANCE = 0.05
# These say where and how often, not what is trained.
_INCIDENTAL = re.compile(
    r"(slurm|ssh|vast|analysis)\..*|price|data\.(workers|train_tokens)"
    r"|training\.(prompt|checkpoint_every|eval_every|keep_checkpoints|log)"
)
_SCALE = re.compile(r"budget\..*|preset|model\.(layers|width|ffn_width)|training\.tokens_per_parameter")


@dataclass(frozen=True)
class Outcome:
    """What one run came to. Its figures are None until it has finished."""

    run: Run
    settings: dict[str, Any]
    """The settings that differ within the comparison, without the seed."""
    seed: int
    problem: str | None = None
    bits_per_byte: float | None = None
    parameters: int | None = None
    tokens: int | None = None
    flops: float | None = None
    seconds: float | None = None
    loss: float | None = None

    @classmethod
    def of(cls, run: Run, settings: dict[str, Any], seed: int, problem: str | None = None) -> "Outcome":
        if not (Run.is_run(run.path) and run.finished and (result := run.result)):
            return cls(run, settings, seed, problem)
        score, loss = result.valid_bits_per_byte, result.valid_loss
        own = [each for each in result.sources[: len(run.own_texts)] if each.valid_bits_per_byte]
        if "data.weights" in settings and own:  # Scored by its own weights, the easiest mixture would win.
            score = statistics.fmean(each.valid_bits_per_byte or 0 for each in own)
            loss = statistics.fmean(each.valid_loss or 0 for each in own)
        if problem or score is None or not math.isfinite(score):
            score = loss = None
        flops = float(_flops_per_token(run) * result.tokens)
        return cls(
            run, settings, seed, problem, score, result.parameters, result.tokens, flops, result.seconds, loss
        )


@dataclass(frozen=True)
class Group:
    """The runs of one combination of settings."""

    settings: dict[str, Any]
    outcomes: list[Outcome]

    @property
    def scores(self) -> list[float]:
        return [outcome.bits_per_byte for outcome in self.outcomes if outcome.bits_per_byte is not None]

    @property
    def failed(self) -> bool:
        """Whether any seed diverged or was refused. The mean of the others flatters such a group."""
        return any(outcome.problem for outcome in self.outcomes)

    @property
    def mean(self) -> float | None:
        return statistics.fmean(self.scores) if self.scores else None

    @property
    def sd(self) -> float | None:
        return statistics.stdev(self.scores) if len(self.scores) > 1 else None

    @property
    def point(self) -> Point | None:
        """The means of the group's scored runs."""
        rows = [(o.parameters, o.tokens, o.flops, o.bits_per_byte) for o in self.outcomes if o.bits_per_byte]
        return Point(*map(statistics.fmean, zip(*rows, strict=True))) if rows else None


@dataclass(frozen=True)
class Comparison:
    varied: list[str]
    groups: list[Group]
    """The best first. Groups with a failed seed follow the sound ones, and those with no score come last."""

    @classmethod
    def of_sweep(cls, path: str | Path) -> "Comparison":
        """Compare a sweep's trials by the settings that it varied, whatever automatic choices followed."""
        folder = SweepFolder(path)
        record = folder.read()
        outcomes = []
        for trial in record.trials:
            run, problem = folder.run_of(trial), trial.problem
            was_finished = trial.state == "finished" and Run.is_run(run.path)
            if was_finished and not (run.finished and run.result and run.result.steps == trial.steps):
                problem = "Its run was extended after the sweep. Delete that folder to have it trained again."
            outcomes.append(Outcome.of(run, trial.settings, trial.seed, problem))
        return cls.of(record.varied, outcomes)

    @classmethod
    def of_runs(cls, runs: Sequence[Run]) -> "Comparison":
        """Compare any runs by all that differs in their `config.yaml`, automatic choices included."""
        frozen = [dict(flatten(run.settings.with_recipe().model_dump(mode="json"))) for run in runs]
        varied = [
            key
            for key in frozen[0]
            if key != SEED
            and not _INCIDENTAL.fullmatch(key)
            and any(f[key] != frozen[0][key] for f in frozen)
        ]
        pairs = zip(runs, frozen, strict=True)
        return cls.of(varied, (Outcome.of(run, {key: f[key] for key in varied}, f[SEED]) for run, f in pairs))

    @classmethod
    def of(cls, varied: list[str], outcomes: Iterable[Outcome]) -> "Comparison":
        groups: dict[str, Group] = {}
        for outcome in outcomes:
            key = json.dumps(outcome.settings, sort_keys=True)
            groups.setdefault(key, Group(outcome.settings, [])).outcomes.append(outcome)
        return cls(varied, sorted(groups.values(), key=lambda g: (g.mean is None, g.failed, g.mean or 0)))

    @property
    def outcomes(self) -> list[Outcome]:
        return [outcome for group in self.groups for outcome in group.outcomes]

    @property
    def same_validation_text(self) -> bool:
        """Whether the scored runs were scored on the same bytes. Otherwise their ranking means little."""
        return len({o.run.validation_identity for o in self.outcomes if o.bits_per_byte is not None}) <= 1

    def within_noise(self, first: Group, second: Group) -> bool | None:
        """Say whether the seeds' noise could explain the difference, or None if no seeds measured that noise.

        This is Student's t-test. Where the two have few seeds, the median variance of all groups serves if it
        is the larger: two seeds can agree by chance, and a group that nearly diverged says little of the others.
        """
        from scipy.special import stdtrit

        if first.mean is None or second.mean is None:
            return None
        repeated = [group for group in self.groups if _freedom(group)]
        if not repeated:
            return None
        own = _freedom(first) + _freedom(second)
        squares = sum(_freedom(group) * (group.sd or 0) ** 2 for group in (first, second))
        variance = squares / own if own else 0.0
        if own < 8:
            variance = max(variance, statistics.median((group.sd or 0) ** 2 for group in repeated))
        error = math.sqrt(variance * (1 / len(first.scores) + 1 / len(second.scores)))
        critical = float(stdtrit(own or sum(map(_freedom, repeated)), 1 - SIGNIFICANCE / 2))
        return abs(first.mean - second.mean) <= critical * error

    def edges(self) -> dict[str, str]:
        """Return "lowest" or "highest" for each numeric setting whose best value has none tried beyond it.

        Budgets are left out, since more is expected to be better, and so is a zero, which has nothing below it.
        """
        edges = {}
        for key in self.varied if self.groups[0].mean is not None else []:
            best, tried = self.groups[0].settings[key], [group.settings[key] for group in self.groups]
            numbers = {value for value in tried if type(value) in (int, float)}
            trained = {repr(o.settings[key]) for o in self.outcomes if Run.is_run(o.run.path)}
            if key.startswith("budget.") or type(best) not in (int, float) or not best or len(trained) < 2:
                continue
            if best in (min(numbers), max(numbers)):
                edges[key] = "lowest" if best == min(numbers) else "highest"
        return edges

    @property
    def scale_keys(self) -> list[str]:
        """The varied settings that are budgets or sizes."""
        return [key for key in self.varied if _SCALE.fullmatch(key)]

    def scaling_law(self) -> ScalingLaw:
        """Fit a law to the best sound group of each budget and size, or raise `NoLaw`."""
        if not self.scale_keys:
            raise NoLaw("Neither the budget nor the model's size varies.")
        if not self.same_validation_text:
            raise NoLaw("The runs were not scored on the same text.")
        points: dict[str, Point] = {}
        for group in self.groups:
            if (point := group.point) and not group.failed:
                points.setdefault(json.dumps([group.settings[key] for key in self.scale_keys]), point)
        return fit_scaling_law(points.values())


def _freedom(group: Group) -> int:
    """Count degrees of freedom. A run that was repeated with the same seed measures no noise."""
    return max(0, len({o.seed for o in group.outcomes if o.bits_per_byte is not None}) - 1)


def _flops_per_token(run: Run) -> int:
    """Count the whole softmax, sampled or not, so that a size has one cost at every budget."""
    base = run.base
    return 6 * base.parameters if base and base.foreign else run.read_config().model.flops_per_token()
