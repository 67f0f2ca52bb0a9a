"""From `--vary` and `--seeds` to the trials of a sweep, and from a second command to more of them."""

import dataclasses
import hashlib
import itertools
import json
import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from overnight import migrations
from overnight.comparison.folder import SweepFolder, SweepRecord, Trial
from overnight.comparison.groups import SEED
from overnight.config import Settings, flatten, load_settings
from overnight.config.strict_yaml import read_yaml
from overnight.data.sources import local
from overnight.errors import OvernightError
from overnight.run import Run

MAX_TRIALS = 1000
_PLACE_SECTIONS = ("slurm.", "ssh.", "vast.")
_VALIDATION_KEYS = ("data.valid", "data.valid_size", "training.valid_bytes")
_LONGEST_NAME = 100
# A comma inside brackets is part of a value.
_VALUE = re.compile(r"(?:\([^)]*\)|\[[^\]]*\]|[^,])+")


@dataclass(frozen=True)
class Grid:
    record: SweepRecord
    requests: dict[str, Settings]
    """The requests, by their trials' names. A trial whose settings conflict has none."""


def parse_varied(vary: Iterable[tuple[str, Any]], short_names: Mapping[str, str]) -> dict[str, list[Any]]:
    """Return each dotted key with its values as `config.yaml` would hold them. A mistake in any is refused."""
    varied: dict[str, list[Any]] = {}
    for name, given in vary:
        ((typed, _),) = flatten({name: ""})
        key = short_names.get(typed, typed)
        if key in varied:
            raise OvernightError(f"{key} is varied twice.", "Give all its values to one --vary.")
        if key.startswith(_PLACE_SECTIONS):
            raise OvernightError(f"{key} cannot vary: a sweep runs in one place.", "Give it with --set.")
        if key in _VALIDATION_KEYS:
            raise OvernightError(
                f"{key} cannot vary: scores on different validation text cannot be compared.",
                "Give it one value.",
            )
        if isinstance(given, str):
            given = [value.strip() for value in _VALUE.findall(given) if value.strip()]
        values = [_parsed(key, value) for value in (given if isinstance(given, Iterable) else [given])]
        if not values:
            raise OvernightError(f"--vary {name} gives no values.", f"Write --vary {name}=A,B,C.")
        if twice := [value for value in values if values.count(value) > 1]:
            raise OvernightError(
                f"{key} has the value {twice[0]} twice.",
                "Give each once, with no commas inside numbers. --seeds repeats a run.",
            )
        varied[key] = values
    return varied


def _parsed(key: str, value: Any) -> Any:
    """Check one value by itself. Whether it suits the other settings is a matter for each trial."""
    if value is None or str(value).strip().lower() == "auto":
        load_settings(None, {key: "auto"})
        return "auto"
    value = str(value) if isinstance(value, Path) else value
    section, _, name = key.rpartition(".")
    if section and key in dict(flatten(Settings().model_dump())):
        try:
            return getattr(Settings(), section).model_validate({name: value}).model_dump(mode="json")[name]
        except ValidationError:
            pass  # Loading it says why.
    try:
        return getattr(load_settings(None, {key: value}), key)
    except OvernightError as error:
        usage = "Commas separate values. Put one that has its own in brackets: '(0.9,0.95),(0.9,0.99)'."
        raise OvernightError(error.cause, error.remedy or usage) from None


def make_grid(
    varied: Mapping[str, list[Any]], seeds: int, settings_with: Callable[[dict[str, Any]], Settings]
) -> Grid:
    """List every combination for the first seed, then for the next, so that a sweep cut short has tried all."""
    if type(seeds) is not int or seeds < 1:
        raise OvernightError(f"--seeds cannot be {seeds!r}.", "Give the number of runs of each combination.")
    if SEED in varied and seeds > 1:
        raise OvernightError(f"{SEED} is varied both by --vary and by --seeds.", "Leave out the --vary.")
    if (count := seeds * math.prod(map(len, varied.values()))) > MAX_TRIALS:
        raise OvernightError(f"That is {count:,} runs, and a sweep takes up to {MAX_TRIALS:,}.", "Vary less.")
    combinations = [dict(zip(varied, values, strict=True)) for values in itertools.product(*varied.values())]
    asked: list[Settings | OvernightError] = []
    for combination in combinations:
        try:
            asked.append(settings_with(combination))
        except OvernightError as error:
            asked.append(error)
    sound = [settings for settings in asked if isinstance(settings, Settings)]
    if not sound:
        raise next(error for error in asked if isinstance(error, OvernightError))
    if sound[0].data.valid_size == 0:
        raise OvernightError("A sweep ranks its runs by validation text.", "Leave out data.valid_size=0.")
    trials, requests = [], {}
    for offset, (combination, settings) in itertools.product(
        range(seeds), zip(combinations, asked, strict=True)
    ):
        seed = (combination.get(SEED, sound[0].training.seed) + offset) % 2**32
        trial = Trial(_name(combination, seed), combination, seed)
        if isinstance(settings, Settings):
            requests[trial.name] = settings.replace(training=settings.training.replace(seed=seed))
        trials.append(trial if isinstance(settings, Settings) else trial.refused(settings))
    return Grid(SweepRecord(_shared(sound, varied), list(varied), trials), requests)


def _name(combination: Mapping[str, Any], seed: int) -> str:
    """Name a trial's folder. Where the name cannot spell its values out, a hash keeps it apart."""
    parts = [(key.rpartition(".")[2], value) for key, value in sorted(combination.items()) if key != SEED]
    spelled = [f"{key}-{str(value).lower() if isinstance(value, bool) else value}" for key, value in parts]
    name = "_".join([*spelled, f"seed-{seed}"])
    if re.fullmatch(r"[a-z0-9_.+-]+", name) and len(name) <= _LONGEST_NAME:
        return name
    plain = re.sub(r"[^a-z0-9_.]+", "-", "_".join(spelled).lower())[:_LONGEST_NAME]
    return f"{plain}_{hashlib.sha256(name.encode()).hexdigest()[:8]}_seed-{seed}"


def _shared(requests: list[Settings], varied: Iterable[str]) -> dict[str, Any]:
    """Return what is not varied and not a default, so that a setting which a later version adds changes nothing."""
    defaults = dict(flatten(Settings().model_dump(mode="json")))
    first, *others = (dict(flatten(settings.model_dump(mode="json"))) for settings in requests)
    return {
        key: list(map(_absolute, value)) if key in ("data.sources", "data.valid") else value
        for key, value in first.items()
        if key not in (SEED, *varied)
        and not key.startswith(_PLACE_SECTIONS)
        and value != defaults[key]
        and all(other[key] == value for other in others)
    }


def _absolute(source: str) -> str:
    return str(Path(source).expanduser().resolve()) if local.exists(source) else source


def extended(folder: SweepFolder, asked: SweepRecord, retry_refused: bool = True) -> SweepRecord:
    """Return the trials asked for, with every result that the folder has."""
    old = folder.read()
    remedy = "Repeat its command, with more values or seeds if you like, or choose another --out."
    if set(old.varied) != set(asked.varied):
        raise OvernightError(
            f"{folder.path} holds a sweep that varies {', '.join(old.varied) or 'only the seed'}.", remedy
        )
    for key in sorted(old.shared.keys() | asked.shared.keys()):
        if old.shared.get(key) != asked.shared.get(key):
            was, now = (json.dumps(r.shared[key]) if key in r.shared else "left out" for r in (old, asked))
            raise OvernightError(f"{folder.path} holds a sweep whose {key} is {was}, not {now}.", remedy)
    unsettled = ("pending", "refused") if retry_refused else ("pending",)
    kept = {
        trial.name: trial
        for trial in old.trials
        if trial.state not in unsettled and Run.is_run(folder.run_of(trial).path)
    }
    trials = [kept.pop(trial.name, trial) for trial in asked.trials]
    return dataclasses.replace(old, trials=[*kept.values(), *trials])


def like_its_sweep(request: Settings, folder: SweepFolder) -> Settings:
    """A run that joins a sweep of an earlier release takes that release's recipe, or its score would not compare."""
    stored = read_yaml(folder.config_path) if folder.config_path.exists() else {}
    for name, values in migrations.earlier_recipe(stored).items():
        section = getattr(request, name)
        earlier = {key: value for key, value in values.items() if getattr(section, key) is None}
        request = request.replace(**{name: section.replace(**earlier)})
    return request
