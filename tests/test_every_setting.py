"""No setting is accepted and ignored.

Each setting of a run on this machine has a row below, and must change what that row names: the weights, the
tokens or something else that a user can see. Each command must also refuse, warn of or read every other.
"""

import hashlib
import json
import shutil
import sys
from collections import Counter
from contextlib import suppress

import pytest
import torch
from support import Recorder, metrics, stories, tiny_settings, write_jsonl

import overnight
from overnight.config import Section, Settings, flatten, validate_settings
from overnight.config.recipes import Recipe
from overnight.config.requests import SettingsRequest
from overnight.data.cache import TokenCache
from overnight.models.gpt import FeedForward
from overnight.report import RunPage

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
@pytest.mark.slow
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
        if command in ("prepare", "plan", "doctor"):
            warn = SettingsRequest.warn_of_unused
            patch.setattr(SettingsRequest, "warn_of_unused", lambda *given: stop(warn(*given)))
        patch.setattr("overnight.api.training.train_here", stop)
        patch.setattr("overnight.api.doctor.run_checks", stop)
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


STEPS = {"budget.steps": 4}
NO_BUDGET = {"budget.steps": None}
UNTIED = {"training.soft_tying": False, "training.bigram_tokens": 0, "training.softmax_samples": 0}
TUNED = {"base": "RUN"}
REPLAYED = TUNED | {"training.replay": "other.jsonl", "training.replay_share": 0.5}
# For each setting: what it changes, a value, and the settings of both runs beside it.
TRAINING_EFFECTS = {
    "recipe": ("weights", "classic", {}),
    "base": ("weights", "RUN", {}),
    "budget.steps": ("steps", 3, {}),
    "budget.tokens": ("steps", 512, NO_BUDGET | {"budget.tokens": 256}),
    "budget.epochs": ("steps", 0.06, NO_BUDGET | {"budget.epochs": 0.02}),
    "model.layers": ("weights", 1, {}),
    "model.width": ("weights", 16, {}),
    "model.heads": ("weights", 4, {}),
    "model.kv_heads": ("weights", 1, {}),
    "model.ffn_width": ("weights", 48, {}),
    "model.context": ("weights", 16, {}),
    "model.qk_norm": ("weights", False, {}),
    "model.tied_embeddings": ("weights", True, UNTIED),
    "model.norm_weights": ("weights", True, {}),
    "model.zero_init": ("weights", False, UNTIED),
    "model.rope_base": ("weights", 100, {}),
    "model.embedding_norm": ("weights", False, {"model.smear": False}),
    "model.smear": ("weights", False, {}),
    "model.attention_scale": ("weights", 0.5, {}),
    "training.batch_tokens": ("weights", 128, {}),
    "training.optimizer": ("weights", "adamw", {}),
    "training.normuon": ("weights", False, {}),
    "training.betas": ("weights", "0.5,0.6", UNTIED),
    "training.grad_clip": ("weights", 0.01, {}),
    "training.schedule": ("rates", "linear", {}),
    "training.warmup_ratio": ("rates", 0.9, {"training.warmup_steps": 0}),
    "training.warmup_steps": ("rates", 3, {"training.warmup_steps": 0}),
    "training.min_lr_ratio": ("rates", 0.9, {}),
    "training.momentum_warmup_ratio": ("weights", 0.9, {}),
    "training.learning_rate": ("weights", 0.0123, {}),
    "training.embedding_learning_rate": ("weights", 0.0123, {}),
    "training.head_learning_rate": ("weights", 0.0123, {}),
    "training.residual_lr_ratio": ("weights", 0.123, {}),
    "training.soft_tying": ("weights", True, UNTIED),
    "training.weight_decay": ("weights", 0.123, {}),
    "training.embedding_weight_decay": ("weights", 0.123, {}),
    "training.head_weight_decay": ("weights", 0.123, {}),
    "training.z_loss": ("weights", 0.123, {}),
    "training.dropout": ("weights", 0.123, {}),
    "training.bpe_dropout": ("weights", 0.5, {}),
    "training.ensemble": ("weights", 2, {}),
    "training.bigram_tokens": ("weights", 1000, UNTIED),
    "training.softmax_samples": ("weights", 16, UNTIED),
    "training.tokens_per_parameter": ("steps", 0.03, NO_BUDGET | {"training.tokens_per_parameter": 0.01}),
    "training.seed": ("weights", 1, {}),
    "training.precision": ("weights", "bf16", {}),
    "training.lora": ("weights", 2, TUNED),
    "training.optimizer_bits": ("weights", 8, TUNED),
    "training.base_bits": ("weights", 8, TUNED | {"training.lora": 2}),
    "training.replay": ("weights", "stories.jsonl", REPLAYED),
    "training.replay_share": ("weights", 0.25, REPLAYED),
    "training.micro_batch": ("passes", 2, {}),
    "training.activation_checkpointing": ("passes", True, {}),
    "training.compile": ("compiled", True, {}),
    "training.checkpoint_every": ("checkpoints", 1, {}),
    "training.keep_checkpoints": ("checkpoints", 4, {}),
    "training.eval_every": ("evaluations", 1, {}),
    "training.prompt": ("sample", "The cook", {}),
    "training.sample_tokens": ("sample", 20, {}),
    "training.valid_bytes": ("valid_bytes", 500, {}),
    "training.log": ("events", "tensorboard", {}),
}
# For each setting that changes a cache's tokens: a value, and the settings of both caches beside it.
DATA_EFFECTS = {
    "data.sources": ("other.jsonl", {}),
    "data.weights": ("1,3", {"data.sources": ["stories.jsonl", "other.jsonl"]}),
    "data.valid": ("other.jsonl", {}),
    "data.valid_size": ("30%", {}),
    "data.tokenizer": ("char", {"data.vocab_size": None}),
    "data.vocab_size": (280, {}),
    "data.parse_special": (True, {}),
    "data.encoding": ("cp1252", {"data.sources": "lines.txt"}),
    "data.text_field": ("answer", {"data.sources": "rows.jsonl", "data.text_field": "question"}),
    "data.lines": (True, {"data.sources": "lines.txt"}),
    "data.keep_markup": (True, {"data.sources": "page.html"}),
    "data.extract": (False, {"data.sources": "page.html"}),
    "data.conversations": (True, {"data.sources": "rows.jsonl", "data.text_field": ["question", "answer"]}),
    "data.documents": (50, {}),
    "data.dedup": (True, {}),
    "data.max_bytes": ("10kB", {}),
    "data.train_tokens": (1000, {"data.shard_tokens": 100}),
    "data.shard_tokens": (5000, {}),
}
# These need a clock, a GPU, several ranks, another command or a special file, and have tests of their own.
TESTED_APART = [
    *("preset", "price", "budget.time", "budget.cost", "training.max_epochs", "analysis.tokens"),
    *("data.sender", "data.assistant", "data.workers", "training.device", "training.parallel"),
    *("training.dpo_beta", "training.trained_layers", "training.memorize"),
]
OTHER_SECTIONS = ("chat.", "teaching.", "slurm.", "ssh.", "vast.")


def test_every_setting_has_a_row():
    rows = [*TRAINING_EFFECTS, *DATA_EFFECTS, *TESTED_APART]
    assert sorted(rows) == sorted(key for key in KEYS if not key.startswith(OTHER_SECTIONS))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, texts = tmp_path_factory.mktemp("settings"), stories(100)
    write_jsonl(folder / "stories.jsonl", [*texts, *(f"{text} Again.<|endoftext|>" for text in texts[:20])])
    write_jsonl(folder / "other.jsonl", stories(100, seed=1))
    (folder / "lines.txt").write_text("\n".join(texts), encoding="utf-8")
    page = "".join(f"<p>{text}</p>" for text in texts)
    (folder / "page.html").write_text(
        f'<html><meta charset="utf-8"><body>{page}</body></html>', encoding="utf-8"
    )
    rows = [{"question": text[:40], "answer": text[40:]} for text in texts]
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)), encoding="utf-8")
    return folder


@pytest.fixture(scope="module")
def outcome(folder):
    """Train once for each distinct choice of settings, and return what can be seen of the run."""
    known = {}

    def train(changes):
        own = (
            {"training.compile": False, "training.batch_tokens": 256}
            if "base" in changes
            else tiny_settings()
        )
        settings = {k: str(folder / "run-0") if v == "RUN" else v for k, v in (own | STEPS | changes).items()}
        calls, forward, out = Counter(), FeedForward.forward, folder / f"run-{len(known)}"

        def counted(*given, **named):
            calls["passes"] += torch.is_grad_enabled()
            return forward(*given, **named)

        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(folder)
            # Samples and the report would take most of the time.
            settings["training.sample_tokens"] = changes.get("training.sample_tokens", 1)
            patch.setattr(RunPage, "refresh", lambda *_, **__: None)
            patch.setattr(FeedForward, "forward", counted)
            patch.setattr(torch, "compile", lambda function, **_: calls.update(["compiled"]) or function)
            given = {key: value for key, value in settings.items() if value is not None}
            result = overnight.train("stories.jsonl", out=out, settings=given, reporter=Recorder())
        return vars(result) | {
            "weights": hashlib.sha256((out / "model.safetensors").read_bytes()).hexdigest(),
            "rates": [row["learning_rate"] for row in metrics(out)],
            "evaluations": [row["step"] for row in metrics(out) if "valid_loss" in row],
            "checkpoints": sorted(path.name for path in out.glob("checkpoints/step-*")),
            "events": len(list(out.glob("tensorboard/events.*"))),
            "passes": calls["passes"],
            "compiled": calls["compiled"],
        }

    def remembered(changes):
        if (name := str(changes)) not in known:
            known[name] = train(changes)
        return known[name]

    remembered({"model.ffn_width": 128})  # The base, with matrices that are large enough for 8 bits.
    return remembered


def test_two_runs_with_the_same_settings_do_not_differ(outcome):
    first, second = outcome({}), outcome({"training.seed": 0})
    assert all(first[effect] == second[effect] for effect, _, _ in TRAINING_EFFECTS.values())


@pytest.mark.parametrize("key", TRAINING_EFFECTS)
def test_a_setting_changes_the_run(key, outcome):
    effect, value, beside = TRAINING_EFFECTS[key]
    without, given = outcome(beside), outcome(beside | {key: value})
    assert given[effect] != without[effect]
    if effect in ("rates", "steps"):
        assert given["weights"] != without["weights"]
    elif effect in ("checkpoints", "evaluations", "sample", "valid_bytes", "events"):
        assert given["weights"] == without["weights"]


@pytest.mark.parametrize("key", DATA_EFFECTS)
def test_a_setting_changes_the_tokens(key, folder, monkeypatch):
    monkeypatch.chdir(folder)

    def shards(changes):
        settings = {"data.sources": "stories.jsonl", "data.vocab_size": 300, "data.workers": 1} | changes
        sources = settings.pop("data.sources")
        given = {key: value for key, value in settings.items() if value is not None}
        prepared = overnight.prepare(sources, settings=given, reporter=Recorder())
        return [TokenCache.open(each["cache"]).fingerprint() for each in prepared.sources]

    value, beside = DATA_EFFECTS[key]
    assert shards(beside | {key: value}) != shards(beside)
