"""`analyze` returns these results, and keeps them in the run as `analysis.json` and `analysis.csv`."""

import dataclasses
from dataclasses import dataclass

from overnight import files
from overnight.run import Run, record_json
from overnight.spreadsheet import write_csv
from overnight.units import format_count


@dataclass(frozen=True)
class Measurement:
    step: int
    tokens: int
    seconds: float
    stretch: str
    """The split: `seen` or `unseen`."""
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
    """The median over the checkpoints, on unseen text, in tokens."""
    measurements: list[Measurement]


def batch_size_hint(analysis: Analysis) -> str:
    batch = f"This run's training.batch_tokens is {analysis.batch_tokens:,}."
    if analysis.noise_scale is None:
        return f"The gradient noise scale is too large to measure on so short a split. {batch}"
    return (
        f"The gradient noise scale is about {format_count(analysis.noise_scale)} tokens: batches well below"
        f" that waste few tokens, and larger ones save few steps. {batch}"
    )


def write_analysis(run: Run, analysis: Analysis) -> None:
    files.write_text(run.analysis_path, record_json(analysis))
    headings = [field.name for field in dataclasses.fields(Measurement)]
    write_csv(
        run.analysis_path.with_suffix(".csv"), [headings, *map(dataclasses.astuple, analysis.measurements)]
    )
