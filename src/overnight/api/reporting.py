"""`write_report` is the Python side of `overnight report`."""

from pathlib import Path

from overnight import report
from overnight.api.options import Sources, listed
from overnight.errors import OvernightError
from overnight.run import Run


def write_report(runs: Sources, *, out: str | Path | None = None) -> report.Report:
    """Write one page for one run or several: by default `report.html`, in the one run's folder or else here."""
    paths = [Path(name).expanduser() for name in listed(runs)]
    folders = list({path.resolve(): Run.open(path) for path in paths}.values())
    if not folders:
        raise OvernightError("A report needs a run.", "Give the folder that `overnight train` printed.")
    usual = folders[0].report_path if len(folders) == 1 else Path("report.html")
    return report.write_report(folders, usual if out is None else Path(out).expanduser())
