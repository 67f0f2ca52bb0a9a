"""`--chat`: one run folder and one budget, for pretraining and then tuning.

While `chat.sources` is set, the run is an ordinary pretraining run that leaves a share of its budget unspent.
Then its files move into `pretrained/`, and the folder becomes an ordinary run on conversations, from that base.
So `resume` carries both stages, wherever it runs.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from overnight import files
from overnight.config import Budget, ChatSettings, DataSettings, Settings, TrainingSettings, validate_settings
from overnight.data.parallel import default_workers
from overnight.data.sources.corpus import read_documents
from overnight.errors import OvernightError
from overnight.planning import constants
from overnight.planning.choices import Choice
from overnight.planning.corpus import CorpusStats
from overnight.planning.speed import Machine
from overnight.reporter import Reporter
from overnight.run import Run, TrainResult
from overnight.setup.dataset import Dataset
from overnight.setup.inheritance import inherit
from overnight.setup.parts import percent

# How a run is carried out holds for both stages. What is chosen for a model and its text is chosen anew.
_SHARED_SETTINGS = {
    *("seed", "device", "precision", "compile", "parallel", "activation_checkpointing", "valid_bytes"),
    *("checkpoint_every", "eval_every", "log", "tensorboard", "lora", "optimizer_bits", "base_bits"),
}
_STAGE_FILES = (
    "tokenizer.json",
    "model.safetensors",
    "metrics.jsonl",
    "attempts.json",
    "report.html",
    "analysis.json",
)
_STAGE_FOLDERS = ("checkpoints", "held-out", "tensorboard", "wandb")
_FEWEST_TOKENS = 8192


def chat_data(settings: Settings) -> DataSettings:
    chat, data = settings.chat, settings.data
    given = {"sources": chat.sources, "assistant": chat.assistant, "text_field": chat.text_field}
    # None at all, or a share, holds for both stages. A size in bytes was meant for the text.
    valid_size = data.valid_size if data.valid_size == 0 or isinstance(data.valid_size, str) else None
    return DataSettings(conversations=True, dedup=data.dedup, workers=data.workers).replace(
        **given, encoding=chat.encoding, valid_size=valid_size
    )


def pin_chat(settings: Settings, reporter: Reporter) -> Settings:
    """Check the conversations now, and not after a night of pretraining. Name them from any folder."""
    if not settings.chat.sources:
        return settings
    if settings.data.conversations:
        raise OvernightError(
            "With --chat, SOURCE is the text to pretrain on.", "Give conversations to --chat alone."
        )
    if not settings.budget.given or settings.budget.steps == 1:
        raise OvernightError(
            "--chat needs a budget to divide.", "Give one such as --time 8h or --tokens 100M."
        )
    if settings.data.tokenizer == "char":
        raise OvernightError(
            "A char tokenizer may lack the conversations' letters.", "Leave out --tokenizer char."
        )
    try:
        dataset = Dataset(chat_data(settings), reporter)
    except OvernightError as error:
        if "--encoding" not in error.remedy:
            raise
        raise OvernightError(
            error.cause, "Name the encoding of --chat's files: --conversations --encoding cp1252"
        ) from None
    if dataset.prepared:
        raise OvernightError(
            "--chat needs the tokenizer that this run has yet to make.", "Give the files, not a cache."
        )
    if not dataset.corpus.remote:
        for _ in read_documents(dataset.corpus, reporter):
            pass
    return settings.replace(chat=settings.chat.replace(sources=dataset.absolute.sources))


def with_chat_share(request: Settings, whole: Choice, machine: Machine, reporter: Reporter) -> Settings:
    """Set aside what a few epochs of the conversations take, given what the `whole` budget would buy."""
    if request.chat.share is None:
        size = Dataset(chat_data(request), reporter).corpus.text_bytes
        tokens = CorpusStats(size).tokens(whole.config.model.vocab_size)
        share = min(constants.MOST_CHAT_SHARE, constants.CHAT_EPOCHS * tokens / whole.tokens)
        if seconds := request.budget.time:
            # A cache takes some more text than it is asked for.
            encoded = min(size, 12 * share * whole.tokens) / constants.CONVERSATION_BYTES_PER_SECOND
            setting_up = constants.CHAT_SET_UP_SECONDS + encoded / default_workers()
            share += (
                0.01
                + (setting_up + (machine.compile_seconds if whole.config.training.compile else 0)) / seconds
            )
        elif not request.budget.steps:
            share = max(share, _FEWEST_TOKENS / whole.tokens)
        request = request.replace(chat=request.chat.replace(share=float(f"{min(share, 0.5):.3g}")))
    reporter.info(
        f"Pretraining comes first, and leaves {percent(request.chat.share or 0)} of the budget for tuning."
    )
    return request


def finish_pretraining(run: Run, result: TrainResult) -> None:
    """Record the pretrained run. Once its manifest is there, `begin_tuning` can do the rest after any break."""
    settings, pretrained = run.settings, Run(run.pretrained_path)
    pretrained.path.mkdir(exist_ok=True)
    pretrained.write_settings(settings.replace(budget=settings.stage_budget, chat=ChatSettings()))
    pretrained.take_record(run, result)


def begin_tuning(run: Run, reporter: Reporter) -> None:
    """Turn a run whose pretraining has finished into the run that tunes it. Its config changes last."""
    from overnight.setup.from_pretrained import Base

    pretrained = Run(run.pretrained_path)
    if not (run.settings.chat.sources and Run.is_run(pretrained.path)):
        return
    run.forget_plan()
    for name in (*_STAGE_FILES, *_STAGE_FOLDERS, "base", "base.json"):
        is_its_own = pretrained.settings.base is not None or not name.startswith("base")
        if (run.path / name).exists() and is_its_own and not (pretrained.path / name).exists():
            (run.path / name).rename(pretrained.path / name)
        files.remove(run.path / name)
    asked = tuning_settings(run.settings, pretrained.path).replace(
        budget=_tuning_budget(run.settings, pretrained)
    )
    base = Base.find(asked)
    settings = inherit(asked, base.outline, reporter)
    base.move_into(run, settings)
    run.write_settings(settings)
    reporter.info(f"The pretrained model is kept in {pretrained.path}. Now it is tuned on conversations.")


def tuning_settings(settings: Settings, pretrained: Path) -> Settings:
    """Return the request for the second stage, but for its budget and what it inherits from its base."""
    kept = settings.model_dump(include={"price", "budget", "slurm", "ssh", "vast"}, exclude_none=True)
    return validate_settings(kept).replace(
        base=str(pretrained.absolute()),
        data=chat_data(settings).replace(tokenizer=str(Run(pretrained.absolute()).tokenizer_path)),
        training=TrainingSettings().replace(**settings.training.model_dump(include=_SHARED_SETTINGS)),
    )


def _tuning_budget(settings: Settings, pretrained: Run) -> Budget:
    budget, result, share = settings.budget, pretrained.result, settings.chat.share or 0
    assert result
    if budget.steps:
        return Budget(steps=max(1, budget.steps - result.steps))
    if budget.time is None:
        total = budget.tokens or round(result.tokens / (1 - share))
        return Budget(tokens=total - result.tokens)
    # The clock goes on. But what was set aside for setting up would take a few conversations through many epochs.
    size = Dataset(chat_data(settings), Reporter()).corpus.text_bytes
    tokens = constants.CHAT_EPOCHS * CorpusStats(size).tokens(pretrained.require_plan().vocab_size)
    cautious = constants.CHAT_SET_UP_SECONDS + 5 * tokens * result.train_seconds / result.tokens
    return Budget(epochs=constants.CHAT_EPOCHS) if cautious < budget.time - result.seconds else budget


def seconds_before(run: Run) -> float:
    """Return what pretraining took of the budget that a tuning run now spends."""
    result = Run(run.pretrained_path).result if Run.is_run(run.pretrained_path) else None
    return result.seconds if result else 0.0


def warn_of_tuning_budget(run: Run, overrides: Mapping[str, Any], reporter: Reporter) -> None:
    """Whoever repeats the first command's budget does not expect all of it to go to tuning."""
    units = [unit for unit in ("steps", "tokens", "epochs") if f"budget.{unit}" in overrides]
    if units and Run.is_run(run.pretrained_path) and not run.settings.chat.sources:
        reporter.warn(f"Pretraining is over, so --{units[0]} counts the tuning alone.")


def own_settings(run: Run, folder: Run, fetched: Settings) -> Settings:
    """Return the settings that name this machine's files for `folder`: a run that is being fetched, or one in it.

    The host may have gone on to tuning since this machine last looked.
    """
    if not run.settings.chat.sources:
        return folder.settings
    is_tuning = folder is run and not fetched.chat.sources
    return tuning_settings(run.settings, run.pretrained_path) if is_tuning else run.settings


def drop_pretraining(run: Run, keep: set[str]) -> None:
    """Delete what earlier fetches brought of the first stage, which the host now has in `pretrained/`."""
    for name in (*_STAGE_FILES, *_STAGE_FOLDERS, "base"):
        for path in [run.path / name, *(run.path / name).rglob("*")]:
            if path.is_file() and path.relative_to(run.path).as_posix() not in keep:
                path.unlink()
    for folder in run.checkpoints_path.glob("step-*"):
        if not any(folder.iterdir()):
            folder.rmdir()
