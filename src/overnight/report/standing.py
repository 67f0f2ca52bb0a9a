"""Where a run stands: running, stopped, killed, failed or finished, and how far it has come."""

import time
from dataclasses import dataclass

import numpy as np

from overnight.report.snapshot import RunSnapshot
from overnight.run import Run
from overnight.units import format_amount

_LEAST_PATIENCE_SECONDS = 120


@dataclass(frozen=True)
class Standing:
    summary: str
    note: str = ""
    overdue_at: float | None = None
    """By this time a run that goes on will have written its page again."""


def standing(snapshot: RunSnapshot) -> Standing:
    if result := snapshot.result:
        summary = f"Finished after {format_amount(result.steps, 'step')}"
        if snapshot.is_pretraining:
            summary += " of pretraining"
        if extensions := snapshot.extensions:
            summary += f", extended after step {', '.join(f'{step:,}' for step in extensions)}"
        if not (kept := snapshot.kept_step):
            return Standing(summary)
        return Standing(
            f"{summary}, with the weights of step {kept:,}",
            f"Validation loss was lowest at step {kept:,}, so those weights are the model. The scores below are"
            " theirs, and the curves go on past them.",
        )
    last, position = snapshot.attempts[-1] if snapshot.attempts else None, _position(snapshot)
    if not len(snapshot.history) and last is None:
        return Standing("Pretrained, and not yet tuned" if snapshot.follows_pretraining else "No steps yet")
    if last and last.ending == "failed" and not snapshot.running:
        return Standing(f"Failed {position}", last.error or "")
    if last and last.ending is None and (snapshot.run.whole.path / "place.json").exists():
        return Standing(
            f"Running when last heard of, {position}", f"For news: {command(snapshot.run, 'status')}"
        )
    if snapshot.running:
        note = f"That was at {time.strftime('%H:%M %Z on %Y-%m-%d')}. Reload the page to follow the run."
        return Standing(f"Running, {position}", note, time.time() + _patience(snapshot))
    saved = snapshot.saved.step if snapshot.saved else 0
    # Without a record of how it ended, steps beyond the last checkpoint show that it had no time to save.
    killed = last.ending is None if last else saved < snapshot.step
    start = f"from the checkpoint of step {saved:,}" if saved else "from the start"
    return Standing(
        f"{'Killed' if killed else 'Stopped'} {position}",
        f"To go on {start}: {command(snapshot.run, 'resume')}",
    )


def command(run: Run, name: str) -> str:
    """Return a command on the run that works from any folder."""
    return Run(run.path.resolve()).command(name)


def _position(snapshot: RunSnapshot) -> str:
    if not len(snapshot.history):
        return "before its first step"
    step, progress = snapshot.step, snapshot.latest("progress") or 0
    if extensions := snapshot.extensions:
        progress = progress if step > extensions[-1] else 0
        return f"at step {step:,}, {_share(progress)} through the extension that began after step {extensions[-1]:,}"
    whole = "its pretraining" if snapshot.is_pretraining else "its budget"
    return f"at step {step:,}, {_share(progress)} through {'its tuning' if snapshot.follows_pretraining else whole}"


def _share(progress: float) -> str:
    return f"{progress if progress == 1 else min(progress, 0.99):.0%}"


def _patience(snapshot: RunSnapshot) -> float:
    """Allow three of the longest waits between evaluations, or the whole run until there have been a few."""
    history = snapshot.history
    times = history["seconds"][np.isin(history["step"], [sample.step or 0 for sample in history.samples])]
    if len(times) > 2 and (snapshot.latest("progress") or 0) > 0.1:
        return _LEAST_PATIENCE_SECONDS + 3 * float(np.diff(times).max())
    tokens, speed = (
        snapshot.plan.expected_tokens if snapshot.plan else 0,
        snapshot.latest("tokens_per_second"),
    )
    return _LEAST_PATIENCE_SECONDS + (snapshot.settings.budget.time or tokens / (speed or 1))
