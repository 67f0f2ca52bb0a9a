"""What `analyze` returns, and keeps in the run as `analysis.json` and `analysis.csv`."""

import csv
import dataclasses
from dataclasses import dataclass

from overnight import files
from overnight.run import Run, record_json


@dataclass(frozen=True)
class Measurement:
    step: int
    tokens: int
    seconds: float
    stretch: str
    source: str
    loss: float | None
    gradient_norm: float | None
    batch_gradient_norm: float | None
    noise_norm: float | None
    noise_hessian_noise: float | None
    noise_curvature: float | None
    noise_curvature_stderr: float | None
    random_curvature: float | None
    random_curvature_stderr: float | None
    noise_scale: float | None


@dataclass(frozen=True)
class Analysis:
    run: str
    finished: bool
    stretch_tokens: int
    batch_tokens: int
    directions: int
    exact: bool
    noise_scale: float | None
    """The median over the checkpoints, on unseen text: a hint for the batch size, in tokens."""
    measurements: list[Measurement]


def write_analysis(run: Run, analysis: Analysis) -> None:
    files.write_text(run.analysis_path, record_json(analysis))
    with (
        files.publishing(run.analysis_path.with_suffix(".csv")) as draft,
        draft.open("w", encoding="utf-8", newline="") as file,
    ):
        table = csv.writer(file)
        table.writerow(field.name for field in dataclasses.fields(Measurement))
        table.writerows(map(dataclasses.astuple, analysis.measurements))
