"""The page is rendered here, with its script, style and plotting library inlined."""

import functools
import importlib.util
import os
import urllib.parse
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2

from overnight import files
from overnight.comparison.groups import Comparison
from overnight.errors import OvernightError, install_command
from overnight.report import charts, tables
from overnight.report.attempts import begin_attempt, end_attempt
from overnight.report.colours import palette
from overnight.report.findings import Finding, divergence, findings, merged, title_of
from overnight.report.history import History
from overnight.report.ranking import Ranking
from overnight.report.repeating import repetition
from overnight.report.snapshot import RunSnapshot
from overnight.report.standing import command, standing
from overnight.reporter import Reporter
from overnight.run import Run

_LIBRARY_GOES_HERE = b"<!-- plotly.js -->"


@dataclass(frozen=True)
class Report:
    """`write_report` returns the page's path and its findings."""

    report: str
    findings: list[Finding]


def write_report(runs: Sequence[Run], out: Path, sweep: Path | None = None) -> Report:
    """Write one page for all of `runs`, which may be a sweep's. It replaces an earlier report, and no other file."""
    if out.exists() and out not in [run.report_path for run in runs] and not _is_report(out):
        raise OvernightError(f"{out} already holds something other than a report.", "Choose another --out.")
    if len(runs) == 1 and not sweep:
        run = runs[0].current
        if out == runs[0].report_path:
            for stage in runs[0].stages:
                _write_run(_snapshot(stage), stage.report_path)
        return _write_run(_snapshot(run), out)
    names = dict(zip((run.path for run in runs), _names(runs), strict=True))
    comparison = Comparison.of_sweep(sweep) if sweep else Comparison.of_runs(runs)
    # The best come first, in the findings too.
    runs = [outcome.run for outcome in comparison.outcomes if outcome.run.path in names]
    snapshots = [RunSnapshot.read(names[run.path], run, History(run.metrics_path)) for run in runs]
    title = sweep.resolve().name if sweep else f"{len(runs)} runs"
    return _write(title, snapshots, Ranking(comparison, snapshots), out)


class RunPage:
    """A run's own `report.html`, which shows the stage under way. A failure to write it costs only a warning."""

    def __init__(self, run: Run, reporter: Reporter) -> None:
        self._run, self._reporter = run.current, reporter
        self._history = History(self._run.metrics_path)
        self._warned = self._training = False
        self._pretraining: RunSnapshot | None = None

    @contextmanager
    def training(self) -> Iterator[None]:
        """Record that the run trains within this block, and how that ends. Then refresh the page."""
        with self._at_most_a_warning():
            begin_attempt(self._run)
        self._training, failure = True, None
        try:
            yield
        except BaseException as error:
            failure = error
            raise
        finally:
            self._training = False
            with self._at_most_a_warning():
                end_attempt(self._run, failure)
            del failure  # Its traceback would keep the run's tensors on the device.
            self.refresh()

    def warn_if_diverged(self) -> None:
        if words := divergence(self._snapshot()):
            self._reporter.warn("\n".join(words))

    def _snapshot(self) -> RunSnapshot:
        return RunSnapshot.read(_names([self._run])[0], self._run, self._history, self._training)

    def refresh(self) -> None:
        with self._at_most_a_warning():
            snapshot = self._snapshot()
            self._pretraining = self._pretraining or _pretraining(snapshot)
            for page in dict.fromkeys([self._run.report_path, self._run.whole.report_path]):
                _write(snapshot.name, [snapshot], None, page, self._pretraining)

    @contextmanager
    def _at_most_a_warning(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Not even a fault of ours is worth a night's training.
            if not self._warned:
                self._reporter.warn(f"{self._run.report_path} could not be written: {error}")
            self._warned = True


def _snapshot(run: Run) -> RunSnapshot:
    return RunSnapshot.read(_names([run])[0], run, History(run.metrics_path))


def _pretraining(snapshot: RunSnapshot) -> RunSnapshot | None:
    return _snapshot(snapshot.run.stages[0]) if snapshot.follows_pretraining else None


def _write_run(snapshot: RunSnapshot, out: Path) -> Report:
    return _write(snapshot.name, [snapshot], None, out, _pretraining(snapshot))


def _write(
    title: str,
    snapshots: list[RunSnapshot],
    ranking: Ranking | None,
    out: Path,
    pretraining: RunSnapshot | None = None,
) -> Report:
    found = [finding for snapshot in snapshots for finding in findings(snapshot)]
    if pretraining and (words := divergence(pretraining)):
        found.insert(0, Finding(pretraining.name, "diverged", f"In pretraining: {words[0]}", words[1]))
    now = standing(snapshots[0])
    benchmarks = tables.benchmarks(snapshots)
    law = ranking.law() if ranking else None
    drawn: dict[str, Any] = {
        "runs": [
            {"name": each.name, "price": each.settings.price, "marks": charts.marks(each)} | look
            for each, look in zip(snapshots, _looks(ranking), strict=True)
        ],
        "groups": [group.label for group in ranking.groups] if ranking else [],
        "settings": ranking.setting_charts() if ranking else [],
        "law": law and law.chart,
        "training": charts.training_charts(snapshots, not (ranking and ranking.by_plain_mean)),
        "pretraining": pretraining and charts.pretraining_chart(pretraining),
        "overdueAt": None if ranking else now.overdue_at,
        "analysis": charts.analysis_charts(snapshots),
        "benchmarks": benchmarks.chart,
    }
    page = _template().render(
        snapshots=snapshots,
        title=title,
        ranking=ranking,
        standing=now,
        pretraining=pretraining,
        pretraining_link=pretraining and _link(pretraining.run.report_path, out),
        law=law,
        palettes=[palette(len(drawn["groups"]) + len(snapshots), dark) for dark in (False, True)],
        findings=merged(found),
        benchmarks=benchmarks,
        drawn=drawn,
        tables=tables,
        title_of=title_of,
        repetition=repetition,
        command=command,
    )
    # A file's name need not be Unicode.
    before, _, after = page.encode(errors="replace").rpartition(_LIBRARY_GOES_HERE)
    with files.publishing(out) as draft, draft.open("wb") as file:
        file.writelines([before, b"<script>", _plotly_path().read_bytes(), b"</script>", after])
    return Report(str(out), found)


def _link(page: Path, out: Path) -> str | None:
    """Return a relative address, which holds when the run's folder is moved."""
    folder = out.resolve().parent
    if not (page.exists() and page.resolve().is_relative_to(folder)):
        return None
    return urllib.parse.quote(os.fsencode(page.resolve().relative_to(folder).as_posix()))


def _looks(ranking: Ranking | None) -> list[dict[str, int]]:
    """Return each run's group, colour and dash. Seeds share a colour, unless they are all that differs."""
    if ranking is None:
        return [{"group": 0, "colour": 0, "dash": 0, "diverged": False}]
    alone = len(ranking.groups) == 1
    looks = {
        run.index: {
            "group": rank,
            "colour": nth if alone else rank,
            "dash": 0 if alone else nth,
            "diverged": run.diverged,
        }
        for rank, group in enumerate(ranking.groups)
        for nth, run in enumerate(group.runs)
        if run.index is not None
    }
    return [looks[index] for index in sorted(looks)]


def _names(runs: Sequence[Run]) -> list[str]:
    """Return the folders' names, with as much of their paths as tells them apart."""
    paths = [Path(os.path.abspath(run.path)) for run in runs]  # noqa: PTH100 (a link keeps its own name)
    depth = 2 if any(run.parent for run in runs) else 1
    while len({path.parts[-depth:] for path in paths}) < len(set(paths)):
        depth += 1
    return [Path(*path.parts[-depth:]).as_posix() for path in paths]


def _is_report(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(500)
    return not start or files.REPORT_MARK in start


@functools.cache
def _template() -> jinja2.Template:
    folder = resources.files("overnight.report")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    inlined = {name: folder.joinpath(f"page.{name}").read_text("utf-8") for name in ("css", "js")}
    return environment.from_string(folder.joinpath("page.html").read_text("utf-8"), inlined)


def _plotly_path() -> Path:
    """Find plotly's JavaScript without importing the package."""
    package = importlib.util.find_spec("plotly")
    if package is None or package.origin is None:
        raise OvernightError("The report needs plotly.", f"Install it: {install_command('plotly')}")
    return Path(package.origin).with_name("package_data") / "plotly.min.js"
