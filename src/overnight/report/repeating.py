"""The command that repeats a run, and every known reason why it would give another result."""

from pathlib import Path

from overnight.addresses import VARIABLE, is_private
from overnight.errors import shell_command
from overnight.report.attempts import telling_settings
from overnight.report.snapshot import RunSnapshot


def repetition(snapshot: RunSnapshot) -> dict[str, str]:
    """Return rows for the table of facts."""
    rows = {
        "To repeat it": shell_command(
            "overnight", "train", "--config", str(snapshot.run.config_path.resolve())
        )
    }
    if snapshot.follows_pretraining:
        rows["What that repeats"] = "The tuning alone, from the pretrained model that this run keeps."
    if needs := _needs(snapshot):
        rows["What it needs"] = "\n".join(needs)
    if reasons := [*_changes(snapshot), *_chances(snapshot)]:
        rows["Why the result will differ"] = "\n".join(reasons)
    return rows


def _changes(snapshot: RunSnapshot) -> list[str]:
    """The command has only the settings that the run ended with."""
    now, attempts, reasons = telling_settings(snapshot.settings), snapshot.attempts, []
    if extensions := snapshot.extensions:
        reasons.append(
            f"The run was extended after step {', '.join(f'{step:,}' for step in extensions)}, where its learning"
            " rate rose again. The command spends the whole budget on one schedule."
        )
    spans: list[tuple[int, int, str]] = []
    ends = [each.after_step for each in attempts[1:]] + [snapshot.step]
    for attempt, end in zip(attempts, ends, strict=False):
        had = ", ".join(
            f"{key}={'auto' if value is None else value}"
            for key, value in attempt.settings.items()
            if value != now.get(key) and not (value is None and key.startswith("budget."))
        )
        start = spans.pop()[0] if spans and spans[-1][2] == had else attempt.after_step + 1
        spans.append((start, end, had))
    reasons += [
        f"Steps {start:,} to {end:,} had {had}, which a resume changed."
        for start, end, had in spans
        if had and end >= start
    ]
    unrecorded = attempts[0].after_step if attempts else snapshot.step
    resumes = snapshot.history["step"][snapshot.history.having("resumed")]
    if len(resumes) and resumes[0] <= unrecorded + 1 and unrecorded:
        reasons.append(
            f"The run was resumed after step {resumes[0] - 1:,.0f}, and has no record of its settings before that."
            " If the resume changed any, the command has only the later ones."
        )
    return reasons


def _chances(snapshot: RunSnapshot) -> list[str]:
    reasons = []
    if snapshot.settings.budget.time:
        nearest = f" To come closest, add --steps {snapshot.step}." if snapshot.result else ""
        reasons.append(
            f"The budget is time, so the steps and their learning rates follow the machine's speed.{nearest}"
        )
    if skipped := snapshot.latest("skipped_batches"):
        reasons.append(
            f"The run went back to a checkpoint and skipped {skipped:,.0f} batches, which depend on when it saved."
        )
    return reasons


def _needs(snapshot: RunSnapshot) -> list[str]:
    settings = snapshot.settings
    names = [
        *settings.data.sources,
        *settings.data.valid,
        *(settings.training.replay or []),
    ]
    names += filter(None, [settings.base, settings.data.tokenizer])
    paths = [Path(name) for name in names if Path(name).is_absolute() and not set(name) & set("*?[")]
    needs = [f"{path}, which is no longer there." for path in paths if not _exists(path)]
    return needs + [f"The full address of {name}, in {VARIABLE}." for name in names if is_private(name)]


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:  # Another user's folder, or a name from another system.
        return False
