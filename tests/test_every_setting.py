"""Each command refuses, warns of or uses each setting of the schema.

A setting counts as used if a real run of the command reads it by name, other than to validate it.
"""

import json
import shutil
import sys
from contextlib import suppress
from types import SimpleNamespace

import pytest
from support import Recorder, tiny_settings

import overnight
from overnight.config import Section, Settings, flatten, validate_settings
from overnight.config.recipes import Recipe

KEYS = [key for key, _ in flatten(Settings().model_dump())]
CANDIDATES = [
    2,
    0.5,
    8,
    True,
    "cpu",
    "fp32",
    "ddp",
    "adamw",
    "cosine",
    "classic",
    "0.9,0.9",
    "--exclusive",
    "tensorboard",
]
# A preset is expanded while settings are loaded, and the others are what each command is run on.
GIVEN = {"preset", "base", "data.sources"}


class Accepted(Exception):
    """The command has checked its settings, and would begin its work."""


def stop(*_, **__):
    raise Accepted


def value_for(key):
    for value in CANDIDATES:
        try:
            validate_settings({key: value})
        except overnight.OvernightError as error:
            if "cannot be" in error.cause:
                continue
        return value
    pytest.fail(f"Add a value that {key} takes to CANDIDATES.")


def keys_read(call, monkeypatch):
    read = set()

    def watched(section, name):
        reader = sys._getframe(1).f_code
        is_validator = reader.co_filename.endswith("settings.py") and reader.co_name.startswith("_")
        if not is_validator:
            read.add((type(section), name))
        return object.__getattribute__(section, name)

    with monkeypatch.context() as patch:
        for kind in (Section, Recipe):
            patch.setattr(kind, "__getattribute__", watched)
        call()
    kinds = {"": Settings} | {name: type(section) for name, section in Settings()}

    def is_read(section, name):
        return any(found == name and issubclass(kind, (kinds[section], Recipe)) for kind, found in read)

    return {key for key in KEYS if is_read(*key.rpartition(".")[::2])}


@pytest.mark.parametrize("command", ["train", "train --from", "resume", "prepare", "plan", "doctor"])
def test_no_setting_is_accepted_and_ignored(command, corpus, trained_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OVERNIGHT_HOME", str(tmp_path / "home"))
    run = shutil.copytree(trained_run, tmp_path / "run")
    # The workers count only where the cache has to be built again.
    manifest = json.loads((run / "run.json").read_text())
    manifest["plan"]["text"]["cache"] = str(tmp_path / "gone")
    (run / "run.json").write_text(json.dumps(manifest))
    stored = (run / "config.yaml").read_bytes()

    def call(settings, reporter):
        budget = {} if any(key.startswith("budget.") for key in settings) else {"tokens": 512}
        options = {"settings": settings, "reporter": reporter}
        if command == "train":
            overnight.train(corpus, **budget, **options | {"settings": tiny_settings() | settings})
        elif command == "train --from":
            overnight.train(corpus, base=trained_run, **budget, **options)
        elif command == "resume":
            (run / "config.yaml").write_bytes(stored)
            overnight.resume(run, **{"steps": 152} if budget else {}, **options)
        elif command == "doctor":
            overnight.doctor(quick=True, **options)
        elif command == "prepare":
            overnight.prepare(corpus, **{"tokens": "1M"} if budget else {}, **options)
        else:
            overnight.plan(corpus, **{"time": "1h"} if budget else {}, **options)

    silent = set()
    with monkeypatch.context() as patch:
        for work in ("training.train_here", "planning.work_for", "doctor.run_checks"):
            patch.setattr(f"overnight.api.{work}", stop)
        patch.setattr("overnight.api.data.Mixture", SimpleNamespace(requested=stop))
        for key in sorted(set(KEYS) - GIVEN):
            said = Recorder()
            with suppress(overnight.OvernightError):
                with suppress(Accepted):
                    call({key: value_for(key)}, said)
                if not any(key in warning for warning in said.warnings):
                    silent.add(key)
    assert silent, "a command that refuses everything proves nothing"
    ignored = silent - keys_read(lambda: call({}, Recorder()), monkeypatch)
    assert not ignored, f"{command} ignores {sorted(ignored)}"
