"""Warn of the settings that a command is given and has no use for. A settings file may serve several commands."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from overnight.config import flatten
from overnight.reporter import Reporter

_MODEL = (
    "recipe model.layers model.width model.heads model.kv_heads model.ffn_width model.context"
    " model.tied_embeddings model.norm_weights model.zero_init model.smear"
    " training.tokens_per_parameter training.batch_tokens"
)
_PLAN = (
    f"preset price base budget.* analysis.* {_MODEL} data.sources data.valid data.tokenizer data.vocab_size"
    " data.conversations data.assistant"
    " data.encoding data.text_field data.documents data.max_bytes data.train_tokens data.shard_tokens"
    " data.lines data.keep_markup data.extract data.sender"
    " training.optimizer training.precision training.compile training.parallel training.micro_batch"
    " training.activation_checkpointing training.bigram_tokens training.softmax_samples training.valid_bytes"
    " training.lora training.optimizer_bits training.base_bits data.dedup data.weights training.replay*"
    " training.soft_tying"
)
# A setting that is not listed is warned of, so a new one cannot be ignored in silence.
_USED = {
    "prepare": "preset budget.* data.* analysis.*",
    "prepare for a model": f"preset budget.* data.* analysis.* {_MODEL}",
    "plan": _PLAN,
    "plan --cost": f"{_PLAN} training.keep_checkpoints vast.disk",
    "plan --measure": f"{_PLAN} training.device",
    "resume of a finished run": "price budget.* data.sources data.valid training.replay"
    " training.log training.tensorboard",
}


def warn_of_unused(command: str, settings: Mapping[str, Any] | None, reporter: Reporter) -> None:
    patterns = _USED[command].split()
    given = [key for key, value in flatten(settings or {}) if value is not None]
    if unused := [key for key in given if not any(fnmatchcase(key, pattern) for pattern in patterns)]:
        name, _, case = command.partition(" ")
        subject = f"`{name}` {case}".strip()
        reporter.warn(f"{subject} has no use for {', '.join(unused)}.")
