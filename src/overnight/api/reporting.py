"""`write_report` is the Python side of `overnight report`."""

from pathlib import Path

from overnight import report
from overnight.api.options import Sources, listed
from overnight.comparison.folder import SweepFolder
from overnight.errors import OvernightError
from overnight.run import Run


def write_report(runs: Sources, *, out: str | Path | None = None) -> report.Report:
    """Write one page for a run, a sweep or several: by default `report.html`, in the one folder or else here."""
    paths = list(
        {path.resolve(): path for path in (Path(name).expanduser() for name in listed(runs))}.values()
    )
    if not paths:
        raise OvernightError("A report needs a run.", "Give the folder that `overnight train` printed.")
    folders = list({run.path.resolve(): run for path in paths for run in _runs_in(path)}.values())
    usual = Path(paths[0] if len(paths) == 1 else "", "report.html")
    sweep = paths[0] if len(paths) == 1 and SweepFolder.is_sweep(paths[0]) else None
    return report.write_report(folders, usual if out is None else Path(out).expanduser(), sweep)


def _runs_in(path: Path) -> list[Run]:
    if not SweepFolder.is_sweep(path):
        return [Run.open(path)]
    if not (runs := SweepFolder(path).runs()):
        raise OvernightError(
            f"No run of the sweep {path} has begun to train.", "Let one, or fetch the sweep."
        )
    return runs
