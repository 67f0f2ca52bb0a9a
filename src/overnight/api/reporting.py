"""`write_report`, and `analyze`, which adds to a run's report."""

from pathlib import Path

from overnight import report
from overnight.analysis.results import Analysis
from overnight.api.options import command, listed
from overnight.comparison.folder import SweepFolder
from overnight.config import load_settings
from overnight.config.requests import AnalyzeRequest, ReportRequest
from overnight.errors import OvernightError
from overnight.run import Run
from overnight.training.datasets import dataset_class


@command(ReportRequest)
def write_report(request: ReportRequest) -> report.Report:
    given = (Path(name).expanduser() for name in listed(request.runs))
    paths = list({path.resolve(): path for path in given}.values())
    if not paths:
        raise OvernightError("A report needs a run.", "Give the folder that `overnight train` printed.")
    folders = list({run.path.resolve(): run for path in paths for run in _runs_in(path)}.values())
    usual = Path(paths[0] if len(paths) == 1 else "", "report.html")
    sweep = paths[0] if len(paths) == 1 and SweepFolder.is_sweep(paths[0]) else None
    out = usual if request.out is None else Path(request.out).expanduser()
    return report.write_report(folders, out, sweep)


def _runs_in(path: Path) -> list[Run]:
    if not SweepFolder.is_sweep(path):
        return [Run.open(path)]
    if not (runs := SweepFolder(path).runs()):
        raise OvernightError(
            f"No run of the sweep {path} has begun to train.", "Let one, or fetch the sweep."
        )
    return runs


@command(AnalyzeRequest)
def analyze(request: AnalyzeRequest) -> Analysis:
    """Work that an earlier call finished is not done again."""
    folder, reporter = Run.open(request.run).current, request.reporter
    length = load_settings(folder.config_path, {"analysis.tokens": request.tokens}).analysis.tokens
    # Reading the config refuses a run that has not begun to train.
    dataset = dataset_class(folder.read_config().data)
    if dataset.packed:
        raise OvernightError(
            f"`analyze` measures runs on text, not on {dataset.documents.unit}s.", "Give the run's base."
        )
    if not length:
        raise OvernightError("The splits cannot be 0 tokens long.", "Give a length, such as --tokens 1M.")
    if request.directions < 2:
        raise OvernightError(
            f"--directions cannot be {request.directions}.", "A standard error needs 2 or more."
        )
    from overnight.analysis.measure import analyze_checkpoints

    larger = None if request.cache is None else Path(request.cache).expanduser()
    # Training would delete checkpoints, and read on into the unseen split.
    with folder.locked():
        try:
            return analyze_checkpoints(folder, length, request.directions, request.exact, larger, reporter)
        finally:
            report.RunPage(folder, reporter).refresh()
