"""`analyze` measures gradient noise and curvature."""

from pathlib import Path

from overnight.analysis.results import Analysis
from overnight.config import load_settings
from overnight.errors import OvernightError
from overnight.report import RunPage
from overnight.reporter import Reporter
from overnight.run import Run
from overnight.training.datasets import dataset_class


def analyze(
    run: str | Path,
    *,
    tokens: int | str | None = None,
    directions: int = 32,
    exact: bool = False,
    cache: str | Path | None = None,
    reporter: Reporter | None = None,
) -> Analysis:
    """Measure how gradient noise lines up with the Hessian at each kept checkpoint, on seen and unseen text.

    `tokens` is the length of each split, by default the run's `analysis.tokens`. `cache` is a larger cache
    of the run's text. Work that an earlier call finished is not done again.
    """
    folder, reporter = Run.open(run).current, reporter or Reporter()
    length = load_settings(folder.config_path, {"analysis.tokens": tokens}).analysis.tokens
    dataset = dataset_class(
        folder.read_config().data
    )  # Reading it refuses a run that has not begun to train.
    if dataset.packed:
        raise OvernightError(
            f"`analyze` measures runs on text, not on {dataset.documents.unit}s.", "Give the run's base."
        )
    if not length:
        raise OvernightError("The splits cannot be 0 tokens long.", "Give a length, such as --tokens 1M.")
    if directions < 2:
        raise OvernightError(f"--directions cannot be {directions}.", "A standard error needs 2 or more.")
    from overnight.analysis.measure import analyze_checkpoints

    larger = None if cache is None else Path(cache).expanduser()
    # Training would delete checkpoints, and read on into the unseen split.
    with folder.locked():
        try:
            return analyze_checkpoints(folder, length, directions, exact, larger, reporter)
        finally:
            RunPage(folder, reporter).refresh()
