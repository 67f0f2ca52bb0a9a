"""The views of what `train`, `resume` and `sweep` return."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from overnight.display.blocks import Block, LossCurves, Table, Verbatim
from overnight.errors import shell_command
from overnight.run import Run, TrainResult
from overnight.units import format_amount, format_bytes, format_count, format_duration

if TYPE_CHECKING:
    from overnight.comparison.summary import Ranked, SweepResult

_BEST_CURVES = 8


def result(result: TrainResult) -> Iterator[Block]:
    from overnight.report.findings import divergence
    from overnight.report.history import History
    from overnight.report.snapshot import RunSnapshot

    run = Run(result.run)
    yield Verbatim(f"\n{result.sample.strip()}\n")
    yield _final_score(result)
    yield f"{_sources(result, run) or _before_and_after(result)}Report: {run.report_path}"
    yield _disk(run)
    if not divergence(RunSnapshot.read(result.run, run, History(run.metrics_path))):
        words = ["chat", result.run] if result.conversations else ["sample", result.run, "PROMPT"]
        yield f"Try it: {shell_command('overnight', *words)}"
    if result.base_run:
        yield f"The pretrained model is in {result.base_run}"
    yield LossCurves([run.path])


def _disk(run: Run) -> str:
    from overnight.storage.checkpoints import Spare
    from overnight.storage.walk import size_of

    taken = f"Disk: the run takes {format_bytes(size_of(run.path))}."
    spare = sum(Spare(each).bytes for each in run.folders().values())
    if not spare:
        return taken
    return f"{taken} To free {format_bytes(spare)} of that: {run.command('clean')}"


def _final_score(result: TrainResult) -> str:
    spent = f"{format_count(result.tokens)} tokens and {format_duration(result.seconds)}"
    recalled = ""
    if result.preference_pairs:
        return f"Finished after {spent}.\n{_preferences(result)}"
    if quiz := result.quiz:
        return (
            f"Finished after {spent}.\nAsked about the documents in words that it was not trained on, it answers"
            f" {quiz.right_after:,} of {quiz.questions:,} right. Before, it answered {quiz.right_before:,}."
        )
    if result.answers_asked:
        recalled = (
            f"Asked its training questions, it gives back {result.answers_recalled:,} of"
            f" {result.answers_asked:,} answers word for word."
        )
        if result.valid_loss is None:
            return f"Finished after {spent}.\n{recalled}"
    if result.valid_loss is None:
        command = shell_command("overnight", "eval", result.run, "--text", "SOURCE")
        return f"Finished after {spent}, with no validation text.\nTo score it: {command}"
    return (
        f"Validation loss {result.valid_loss:.3f}, {result.valid_bits_per_byte:.3f} bits per byte, after {spent}"
        f" (scored on {format_bytes(result.valid_bytes)}).\n{recalled}"
    ).rstrip()


def _preferences(result: TrainResult) -> str:
    unit = "training pair" if result.valid_loss is None else "held-out pair"
    return (
        f"Of {format_amount(result.preference_pairs or 0, unit)}, it prefers the chosen answer in"
        f" {result.preference_accuracy:.0%}, against {result.preference_accuracy_before:.0%} before."
        f" It has moved towards that answer in {result.reward_accuracy:.0%}."
    )


def _sources(result: TrainResult, run: Run) -> str:
    from overnight.setup.components import describe_source, repetitions

    if not run.settings.data.weights:
        return ""
    lines = [f"  {describe_source(source)}" for source in result.sources]
    return "".join(f"{line}\n" for line in [*lines, *(warning for warning, _ in repetitions(result.sources))])


def _before_and_after(result: TrainResult) -> str:
    pairs = {
        "Your text:   ": (result.valid_bits_per_byte_before, result.valid_bits_per_byte),
        "General text:": (result.general_bits_per_byte_before, result.general_bits_per_byte),
    }
    lines = [
        f"{text} {before:.3f} bits per byte before, {after:.3f} after.\n"
        for text, (before, after) in pairs.items()
        if before is not None and after is not None
    ]
    if not lines and result.general_bits_per_byte is not None:
        lines = [f"General text: {result.general_bits_per_byte:.3f} bits per byte.\n"]
    return "".join(lines)


def sweep(result: "SweepResult") -> Iterator[Block]:
    yield _ranking(result)
    yield "\n".join(["", *_problems(result), *result.remarks])
    yield from _scaling(result)
    yield f"Table: {result.csv}\nReport: {Path(result.sweep, 'report.html')}"
    yield LossCurves([Path(run) for row in result.results if row.scores for run in row.runs][:_BEST_CURVES])


def _ranking(result: "SweepResult") -> Table:
    from overnight.comparison.summary import short_names, shown

    headings = ["", *short_names(result.varied).values()]
    rows = [
        [str(rank), *(shown(row.settings[key]) for key in result.varied), *_figures(row)]
        for rank, row in enumerate(result.results, 1)
    ]
    return Table([*headings, "bpb", "sd", "runs", "parameters", "FLOPs", "time", ""], rows)


def _figures(row: "Ranked") -> list[str]:
    note = "see below" if row.problems else "within noise" if row.within_noise else ""
    if row.mean is None:
        return ["-", "-", "0", "-", "-", "-", note]
    sd = "-" if row.sd is None else f"{row.sd:.4f}"
    size = [format_count(row.parameters or 0), f"{row.flops:.2g}", format_duration(row.seconds or 0)]
    return [f"{row.mean:.4f}", sd, str(len(row.scores)), *size, note]


def _problems(result: "SweepResult") -> list[str]:
    rows = enumerate(result.results, 1)
    return [f"Row {rank}: {problem}" for rank, row in rows for problem in dict.fromkeys(row.problems)]


def _scaling(result: "SweepResult") -> Iterator[Block]:
    from overnight.comparison.summary import prediction_cells
    from overnight.planning.scaling import CONFIDENCE

    if result.no_scaling:
        yield f"No scaling law. {result.no_scaling}"
    if (scaling := result.scaling) is None:
        return
    yield f"\nScaling law, {scaling.error:.1%} from the runs: bits per byte = {scaling.formula}"
    rows = [
        [f"{each.flops / scaling.largest_flops:.0f} x", *prediction_cells(each)]
        for each in scaling.predictions
    ]
    headings = ["largest run", "FLOPs", "expected bpb", f"{CONFIDENCE:.0%} interval", "best size", "tokens"]
    yield Table(headings[: len(rows[0])], rows)
    if scaling.predictions[0].parameters is None:
        yield "For the best size too, cross three sizes or more with three budgets or more."
    yield "The law assumes that the text lasts. Once it is repeated, the gains are smaller.\n"
