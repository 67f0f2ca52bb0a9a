"""Lift what an earlier release stored to today's format. No other module knows of older formats.

A file is lifted in memory as it is read, so a read-only folder opens and a kill loses nothing. Each file names its
own format, and gets today's when it is next written. To change what is stored, raise `FORMAT` and add a step to
`_STEPS` for each kind of file that changes. A step must mean the same for ever, so it
uses none of today's constants.
"""

import hashlib
import itertools
import json
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from overnight import files
from overnight.errors import OvernightError

FORMAT = 2

Values = dict[str, Any]
Step = Callable[[Values, Path], Values]


def lift(kind: str, values: Values, path: Path) -> Values:
    """Return the `values` of the file at `path` in today's format. `_STEPS` names the kinds of file."""
    try:
        version = int(values.get("format", 1))
        if version > FORMAT:
            raise OvernightError(
                f"{path} has format {version}, and this overnight reads up to format {FORMAT}.",
                "Upgrade overnight.",
            )
        for newer in range(max(1, version) + 1, FORMAT + 1):
            if step := _STEPS[newer].get(kind):
                values = step(values, path)
    except (AttributeError, KeyError, TypeError, ValueError):
        raise OvernightError(f"{path} is damaged.", "Restore it from a copy, or make it again.") from None
    return values | {"format": FORMAT}


# From format 1 to 2: settings

_SECTIONS_OF_A_RUN = {"recipe", "budget", "data", "model", "training", "analysis", "slurm"}
_TRAINING_OF_A_RUN = {"seed", "prompt", "keep_checkpoints"}
# The first release's recipe, in the settings that came after it.
_FIRST_MODEL = {"embedding_norm": False, "smear": False, "attention_scale": 1.0}
_FIRST_TRAINING = {
    "normuon": False,
    "residual_lr_ratio": 1.0,
    "soft_tying": False,
    "warmup_steps": 0,
    "head_weight_decay": 0.0,
    "z_loss": 0.0,
}


def _settings_2(values: Values, path: Path) -> Values:
    """A file that a person wrote names no format either, and is left as it is."""
    if not _is_of_a_run(values):
        return values
    recipe = earlier_recipe(values)
    values = values | {name: earlier | values[name] for name, earlier in recipe.items()}
    if recipe and "ssh" not in values:  # The first release's files end with `slurm`.
        values |= {"ssh": {}, "vast": {}}
    training = _with_log(values["training"])
    if training.get("weight_decay") is not None:  # Its decays were chosen without these remedies.
        training = {"embedding_weight_decay": 0.0, "bpe_dropout": 0.0, "ensemble": 1} | training
    return values | {"training": training}


def _is_of_a_run(values: Values) -> bool:
    return (
        values.keys() >= _SECTIONS_OF_A_RUN
        and all(isinstance(values[name], dict) for name in ("model", "training", "slurm"))
        and values["training"].keys() >= _TRAINING_OF_A_RUN
    )


def earlier_recipe(values: Values) -> dict[str, Values]:
    """Return, by section, what a stored settings file means by leaving out settings that came after it."""
    if "format" in values or not _is_of_a_run(values) or "smear" in values["model"]:
        return {}
    # `classic` has not changed, and it stands for `transformers` models too, which take none of our switches.
    return {"training": _FIRST_TRAINING} | ({"model": _FIRST_MODEL} if values["recipe"] == "portable" else {})


def _with_log(values: Values, section: str = "") -> Values:
    """`training.tensorboard` became a name in `training.log`."""
    kept = {key: value for key, value in values.items() if key != f"{section}tensorboard"}
    if str(values.get(f"{section}tensorboard")).lower() == "true":
        kept[f"{section}log"] = sorted({*(values.get(f"{section}log") or []), "tensorboard"})
    return kept


def _sweep_2(values: Values, path: Path) -> Values:
    return values | {"shared": _with_log(values["shared"], "training.")}


def _sweep_requests_2(values: Values, path: Path) -> Values:
    requests = values["requests"].items()
    return {
        "requests": {
            name: each | {"training": _with_log(each.get("training", {}))} for name, each in requests
        }
    }


# From format 1 to 2: caches and runs

_FIRST_TEXT_VERSION = "0"


def _cache_2(values: Values, path: Path) -> Values:
    later: Values = {
        "contents": [],
        "notes": [],
        "spelled_special": {},
        "duplicates_dropped": 0,
        "duplicate_examples": [],
        "first_conversation": None,
        "kept_validation": False,
    }
    return later | values | {"text_version": values.get("text_version") or _FIRST_TEXT_VERSION}


def _run_2(values: Values, path: Path) -> Values:
    folder = path.parent
    values = {"plan": None, "result": None, "finished_budget": None, "frozen": None} | values
    values["stages"] = [_PRETRAINED] if _has_pretrained(folder) else []
    if values["stages"] and _awaits_tuning(folder):  # What it records is the first stage's.
        return values | {"plan": None, "frozen": None}
    if values["plan"] is None:
        return values
    plan = {"repays_compiling": False, "mixture_epoch": None, "packed_epoch": None} | values["plan"]
    replayed = _stored_json(folder / "base.json").get("replay")
    plan["text"] = _text_2(plan["text"])
    plan["mixed_in"] = [_text_2(text) for text in plan.get("mixed_in") or [replayed] if text]
    if plan.get("cut_for_time") is None:  # A time budget cut the text at a power of two, from 2 MB up.
        limit = (_stored_settings(folder).get("data") or {}).get("max_bytes")
        is_cut = isinstance(limit, int) and limit >= 1 << 21 and limit.bit_count() == 1
        plan["cut_for_time"] = is_cut and plan["budget"].get("time") is not None
    frozen = values["frozen"] or {"settings": {}, "tokenizer_sha256": _tokenizer_sha256(plan["text"])}
    return values | {"plan": plan, "frozen": frozen}


def _text_2(text: Values) -> Values:
    later: Values = {
        "validation_sha256": None,
        "source_bytes": None,
        "source_tokens": None,
        "kept_validation": False,
        "remote_versions": [],
    }
    return later | text | {"text_version": text.get("text_version") or _FIRST_TEXT_VERSION}


def _tokenizer_sha256(text: Values) -> str | None:
    """The first release recorded no checksum of a run's tokenizer, but the run's cache has a copy."""
    cache = Path(text["cache"])
    with suppress(OSError, KeyError, TypeError, ValueError):
        made = _stored_json(cache / "manifest.json")
        checksums = [file["sha256"] for file in (made["tokenizer"], *made["shards"])]
        prefixes = (hashlib.sha256(each.encode()).hexdigest() for each in itertools.accumulate(checksums))
        if text["fingerprint"] in prefixes and files.file_sha256(cache / "tokenizer.json") == checksums[0]:
            return files.json_sha256(cache / "tokenizer.json")
    return None


def _stored_json(path: Path) -> Values:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError):
        return {}  # Its own reader reports that.


def _stored_settings(folder: Path) -> Values:
    try:
        return dict(_parsed((folder / "config.yaml").read_bytes()))
    except (OSError, TypeError, ValueError, RecursionError, yaml.YAMLError):
        return {}


_parsed = lru_cache(8)(yaml.safe_load)


# From format 1 to 2: `--chat` pretrained in the run's own folder, and then moved these files to `pretrained/`.

_PRETRAINED = "pretrained"
_BASE = ("base", "base.json")
_STAGE_FILES = (
    *(
        "tokenizer.json",
        "model.safetensors",
        "metrics.jsonl",
        "attempts.json",
        "report.html",
        "analysis.json",
    ),
    *("checkpoints", "held-out", "tensorboard", "wandb", *_BASE),
)


def _has_pretrained(folder: Path) -> bool:
    return (folder / _PRETRAINED / "run.json").is_file()


def _awaits_tuning(folder: Path) -> bool:
    return bool((_stored_settings(folder).get("chat") or {}).get("sources"))


def _pretrains_in_place(folder: Path) -> bool:
    manifest = _stored_json(folder / "run.json")
    return bool(manifest) and not manifest.get("stages") and _awaits_tuning(folder)


def rearrange(folder: Path) -> None:
    """Give a run's files today's places. The caller holds its lock, and is about to train or change it.

    Nothing is deleted until `pretrained/` is whole, and the run's manifest changes last.
    """
    if not _pretrains_in_place(folder):
        return
    stage, manifest = folder / _PRETRAINED, _stored_json(folder / "run.json")
    if not _has_pretrained(folder):
        settings = {key: value for key, value in _stored_settings(folder).items() if key != "chat"}
        if plan := manifest.get("plan"):
            settings["budget"] = {unit: amount for unit, amount in plan["budget"].items() if amount}
        files.remove(stage)
        files.write_text(stage / "config.yaml", yaml.safe_dump(settings, sort_keys=False))
    for name in _STAGE_FILES:
        is_the_stages = name not in _BASE or "base" in _stored_settings(stage)
        if is_the_stages and (folder / name).exists() and not (stage / name).exists():
            with files.publishing(stage / name) as draft:
                if (folder / name).is_dir():
                    shutil.copytree(folder / name, draft, symlinks=True, copy_function=_link)
                else:
                    _link(folder / name, draft)
    if not _has_pretrained(folder):
        files.write_text(stage / "run.json", json.dumps(manifest, indent=2) + "\n")
    for name in _STAGE_FILES:
        files.remove(folder / name)
    files.write_text(folder / "run.json", json.dumps({"format": 2, "stages": [_PRETRAINED]}, indent=2) + "\n")


def _link(source: str | Path, destination: str | Path) -> None:
    try:
        os.link(source, destination)
    except OSError:  # Some file systems have no links.
        shutil.copy2(source, destination)


def drop_moved(folder: Path, listed: set[str]) -> None:
    """Before a fetch of the `listed` files, delete this machine's copy of what the host has since moved."""
    if not (_pretrains_in_place(folder) and f"{_PRETRAINED}/run.json" in listed):
        return
    for name in _STAGE_FILES:
        for path in sorted([folder / name, *(folder / name).rglob("*")], reverse=True):
            if path.is_file() and path.relative_to(folder).as_posix() not in listed:
                path.unlink()
            elif path.is_dir() and not any(path.iterdir()):
                path.rmdir()


# Each format's steps lift the format before it, by the kind of file.
_STEPS: dict[int, dict[str, Step]] = {
    2: {
        "settings": _settings_2,
        "run": _run_2,
        "cache": _cache_2,
        "sweep": _sweep_2,
        "sweep requests": _sweep_requests_2,
    },
}
