import csv
import itertools
import json
import re
import shlex
import shutil
import signal
import statistics
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from conversation_support import write_faq
from hub_stand_in import hub  # noqa: F401
from support import (
    Recorder,
    metrics,
    posix_only,
    running,
    stories,
    tiny_flags,
    tiny_settings,
    wait_for,
    write_jsonl,
)
from typer.testing import CliRunner

import overnight
from overnight import OvernightError
from overnight.api import training
from overnight.cli import app
from overnight.comparison.folder import SweepFolder
from overnight.errors import Stopped
from overnight.planning import constants
from overnight.reporter import Task
from overnight.run import Run
from overnight.training.validation import Validator

pytestmark = pytest.mark.slow

LR = "training.learning_rate"
SMALL = tiny_settings(model__layers=1, training__valid_bytes=500)


def sweep(corpus, out, vary, settings=SMALL, **options):
    return overnight.sweep(
        corpus, vary=vary, out=out, settings=settings, **{"procs": 1, "steps": 8} | options
    )


def written(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).glob("*/model.safetensors")}


@pytest.fixture(scope="module")
def swept(corpus, tmp_path_factory):
    reporter = Recorder()
    result = sweep(
        corpus, tmp_path_factory.mktemp("sweep"), {LR: [0.0001, 0.03, 1e6]}, seeds=2, reporter=reporter
    )
    return result, reporter


@pytest.fixture
def copy(swept, tmp_path):
    return shutil.copytree(swept[0].sweep, tmp_path / "copy")


def test_the_ranking_is_of_ordinary_runs_and_one_that_diverged_is_a_row(swept, corpus, tmp_path):
    result, reporter = swept
    best, worse, diverged = result.results
    assert [row.settings for row in result.results] == [{LR: 0.03}, {LR: 0.0001}, {LR: 1e6}]
    scores = [Run(run).result.valid_bits_per_byte for run in best.runs]
    assert (best.mean, best.sd) == pytest.approx((statistics.mean(scores), statistics.stdev(scores)))
    assert worse.within_noise is False and result.edges == {}
    assert diverged.mean is None and len(diverged.problems) == 2
    assert "6 to train" in reporter.infos[0] and "12.3k tokens" in reporter.infos[0]

    alone = overnight.train(corpus, steps=8, out=tmp_path, settings=SMALL | {LR: 0.03, "training.seed": 1})
    assert Run(best.runs[1]).model_path.read_bytes() == Run(alone.run).model_path.read_bytes()

    rows = list(csv.DictReader(Path(result.csv).read_text().splitlines()))
    assert [(row[LR], row["seed"]) for row in rows[:2]] == [("0.03", "0"), ("0.03", "1")]
    assert float(rows[0]["flops"]) == 8 * 256 * Run(alone.run).read_config().model.flops_per_token()
    assert float(rows[0]["seconds"]) == Run(best.runs[0]).result.seconds
    assert rows[-1]["problem"] and not rows[-1]["bits_per_byte"]


def test_the_same_command_trains_nothing_and_prints_the_table(copy, corpus):
    before = written(copy)
    flags = tiny_flags(model__layers=1, training__valid_bytes=500)
    command = ["sweep", str(corpus), "--steps=8", f"--vary={LR.upper()}=3e-2, 1e-4,1e6,", "--seeds=2", *flags]
    shown = CliRunner().invoke(app, [*command, "--out", str(copy)], catch_exceptions=False).stdout
    assert shown.splitlines()[1].split()[:2] == ["1", "0.03"]
    assert "Row 3: " in shown and "by more than the seeds differ" in shown
    again = json.loads(CliRunner().invoke(app, ["resume", str(copy), "--json"]).stdout)
    assert again["results"][0].keys() >= {"settings", "runs", "mean", "sd"}
    assert written(copy) == before
    assert overnight.status(copy).state == "finished"


def test_another_command_extends_a_sweep_or_is_refused(copy, corpus):
    before = written(copy)
    with pytest.raises(OvernightError, match=r"budget\.steps is 8, not 9"):
        sweep(corpus, copy, {LR: [0.03]}, steps=9)
    with pytest.raises(OvernightError, match=f"varies {LR}"):
        sweep(corpus, copy, {"training.dropout": [0, 0.1]})
    result = sweep(corpus, copy, {LR: [0.03, 0.01]})
    assert len(result.results) == 4 and len(written(copy)) == len(before) + 1
    assert written(copy).items() > before.items()

    overnight.resume(result.results[0].runs[0], steps=9)
    assert any("extended" in problem for row in overnight.sweep(out=copy).results for problem in row.problems)


def test_a_sweep_is_not_extended_on_changed_text(tmp_path):
    text, valid = (
        write_jsonl(tmp_path / "a.jsonl", stories(90)),
        write_jsonl(tmp_path / "b.jsonl", stories(5, 1)),
    )
    sweep(text, tmp_path / "sweep", {"steps": [1]}, steps=None, valid=valid)
    write_jsonl(text, stories(91))
    with pytest.raises(OvernightError, match="not the one that the earlier runs"):
        sweep(text, tmp_path / "sweep", {"steps": [1, 2]}, steps=None, valid=valid)
    assert len(written(tmp_path / "sweep")) == 1


def test_automatic_vocabularies_become_one_and_a_refused_run_is_a_row(corpus, tmp_path):
    settings = tiny_settings(data__vocab_size=None, model__width=None, model__layers=None)
    # The sizes alone would choose 4,096 and 8,192 tokens for a text that could afford them.
    large = write_jsonl(
        tmp_path / "large.jsonl", [f"{n * 7919:x} {n * 104729:x} " * 300 for n in range(1200)]
    )
    settings |= {"model.layers": 1, "model.ffn_width": 8}
    result = sweep(large, tmp_path / "sweep", {"model.width": [16, 31, 224]}, settings, steps=1)
    assert "does not divide" in result.results[2].problems[0] and result.results[2].runs == []
    assert len({run.plan.text.cache for run in SweepFolder(result.sweep).runs()}) == 1


def test_tokenizers_are_compared_on_the_same_bytes_and_other_validation_text_is_refused(corpus, tmp_path):
    settings = SMALL | {"data.vocab_size": None}
    result = sweep(corpus, tmp_path / "a", {"tokenizer": "char,bpe"}, settings, steps=1)
    first, second = SweepFolder(result.sweep).runs()
    assert first.plan.vocab_size != second.plan.vocab_size
    assert first.result.valid_bytes == second.result.valid_bytes
    assert result.varied == ["data.tokenizer"] and "One seed" in result.remarks[0]
    with pytest.raises(OvernightError, match="different validation text"):
        sweep(corpus, tmp_path / "b", {"documents": [100, 300]})
    assert not (tmp_path / "b").exists()


@pytest.mark.parametrize(
    ("vary", "options", "message"),
    [
        ({LR: "0.01,0.02,0.o3"}, {}, "cannot be '0.o3'"),
        ({LR: "0.01", "model.widht": "8"}, {}, "Did you mean model.width"),
        ({"learning-rate": "0.01"}, {}, f"Did you mean {LR}"),
        ({LR: "0.01,1e-2"}, {}, "0.01 twice"),
        ({LR: " , "}, {}, "no values"),
        ({"training.betas": "0.9,0.95"}, {}, "in brackets"),
        ({"recipe": "portable,clasic"}, {}, "choose from"),
        ({"steps": "1,2", "budget.steps": "3"}, {"steps": None}, "varied twice"),
        ({"steps": "1,2"}, {}, "both varied and given"),
        ({"model.width": "16,32"}, {}, "both varied and given"),
        ({"tokens": "1k,2k"}, {}, "one budget"),
        ({LR: "0.01"}, {"steps": None}, "needs a budget"),
        ({"training.valid_bytes": "100,200"}, {}, "cannot be compared"),
        ({"slurm.gpus": "1,2"}, {}, "one place"),
        ({}, {}, "something to vary"),
        ({LR: "0.01"}, {"seeds": 0}, "--seeds cannot be 0"),
        ({LR: "0.01"}, {"seeds": 1001}, "up to 1,000"),
        ({LR: "0.01"}, {"on": "vast"}, "cannot run --on vast"),
        ({LR: "0.01"}, {"steps": None, "time": "1m", "procs": 2}, "side by side"),
        ({LR: "0.01"}, {"settings": SMALL | {"data.valid_size": 0}}, "validation text"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(corpus, tmp_path, vary, options, message):
    with pytest.raises(OvernightError, match=message):
        sweep(corpus, tmp_path / "sweep", vary, **options)
    assert not (tmp_path / "sweep").exists()


def test_a_dry_run_adds_up_the_cost(corpus, tmp_path):
    vary = {"time": "10m,20m", "training.betas": "(0.9,0.95), [0.8, 0.99],auto", "recipe": "Classic"}
    cost = sweep(corpus, tmp_path / "sweep", vary, steps=None, seeds=2, price=2, dry_run=True)
    assert "12 to train" in cost and "3h" in cost and "$6" in cost
    assert not (tmp_path / "sweep").exists()


def test_a_signal_during_a_last_score_stops_the_sweep_and_its_command_resumes(corpus, tmp_path, monkeypatch):
    score, reporter = Validator.full_scores, Recorder()
    with monkeypatch.context() as patch, pytest.raises(Stopped):
        patch.setattr(
            Validator, "full_scores", lambda *given: signal.raise_signal(signal.SIGINT) or score(*given)
        )
        sweep(corpus, tmp_path, {LR: [0.01, 0.02]}, reporter=reporter)
    first = written(tmp_path)
    assert len(first) == 1 and overnight.status(tmp_path).progress == 0.5
    command = shlex.split(reporter.infos[-1].partition("or: overnight ")[2])
    assert CliRunner().invoke(app, command, catch_exceptions=False).exit_code == 0
    assert written(tmp_path).items() > first.items()


@posix_only
def test_workers_save_when_their_sweep_is_killed_and_one_that_dies_is_a_row(corpus, tmp_path):
    flags = [*tiny_flags(model__layers=1, training__valid_bytes=500), "--procs=2", "--out", tmp_path]
    short, long, lost = (Run(tmp_path / f"steps-{steps}_seed-0") for steps in (2, 50_000, 60_000))
    with running("sweep", corpus, "--vary=steps=2,50000,60000", *flags) as process:
        wait_for(lambda: any(long.metrics()) and any(lost.metrics()), process)
        workers = psutil.Process(process.pid).children()
        assert len(workers) == 2 and short.finished
        lock = str(lost.lock_path.resolve())
        next(worker for worker in workers if lock in [file.path for file in worker.open_files()]).kill()
        wait_for(lambda: SweepFolder(tmp_path).read().trials[2].state == "refused", process)
        process.kill()
        wait_for(lambda: not long.in_use)
    assert (long.checkpoints_path / f"step-{metrics(long.path)[-1]['step']}").is_dir()
    assert "killed by signal 9" in SweepFolder(tmp_path).read().trials[2].problem
    before = written(tmp_path)
    assert [row.settings for row in sweep(corpus, tmp_path, {"steps": [2]}, steps=None).results] == [
        {"budget.steps": 2}
    ]
    assert written(tmp_path) == before


@posix_only
@pytest.mark.parametrize("limit", [1500, 40_000])
def test_a_full_disk_stops_a_sweep_and_resume_finishes_it(swept, corpus, tmp_path, limit):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limits[1]))
    try:
        with pytest.raises(OvernightError, match="Free some disk space, then go on: overnight resume"):
            sweep(corpus, tmp_path, {LR: [0.03, 0.0001]})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert overnight.status(tmp_path).state == "stopped"
    finished = overnight.sweep(out=tmp_path, procs=1).results
    assert [row.scores for row in finished] == [row.scores[:1] for row in swept[0].results[:2]]


@pytest.mark.parametrize("made", [0, 1])
def test_a_sweep_that_is_cut_short_at_the_start_resumes_from_any_folder(
    swept, corpus, tmp_path, monkeypatch, made
):
    create, count = training.create_run, itertools.count()

    def cut_short(*given, **named):
        if next(count) == made:
            raise SystemExit
        return create(*given, **named)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(training, "create_run", cut_short)
        patch.chdir(corpus.parent)
        sweep(corpus.name, tmp_path, {LR: [0.03, 0.0001]})
    with pytest.raises(OvernightError, match="is 8, not 9"):
        sweep(corpus, tmp_path, {LR: [0.03, 0.0001]}, steps=9)
    finished = overnight.sweep(out=tmp_path, procs=1).results
    assert [row.scores for row in finished] == [row.scores[:1] for row in swept[0].results[:2]]


def test_resume_trains_the_runs_that_failed_or_were_deleted(swept, copy):
    folder = SweepFolder(copy)
    failed, deleted = folder.read().trials[:2]
    folder.update(failed.refused(OvernightError("Its process was killed.")))
    shutil.rmtree(folder.run_of(deleted).path)
    again = overnight.sweep(out=copy, procs=1)
    assert [row.scores for row in again.results] == [row.scores for row in swept[0].results]


def test_a_sweep_of_which_no_run_could_train_is_no_success(corpus, tmp_path, around_steps):
    def failing(*_):
        raise OvernightError("The device is lost.")

    with around_steps(failing), pytest.raises(OvernightError, match=r"Every run was refused.*device is lost"):
        sweep(corpus, tmp_path, {LR: [0.03]})
    assert overnight.sweep(out=tmp_path, procs=1).results[0].scores


def test_a_few_conversations_get_a_validation_split_and_a_prompt_stays_text(trained_run, tmp_path):
    faq, told = write_faq(tmp_path / "faq.csv"), Recorder()
    options = {"base": trained_run, "steps": 1, "reporter": told}
    result = sweep(faq, tmp_path / "sweep", {"training.prompt": "=1+1,a"}, {}, **options)
    assert all(row.scores for row in result.results)
    assert any("it sets data.valid_size=5%" in line for line in told.infos)
    rows = csv.DictReader(Path(result.csv).read_text().splitlines())
    assert {row["training.prompt"] for row in rows} == {"'=1+1", "a"}


def test_the_refit_commands_beside_the_constants_are_sweeps(corpus, tmp_path):
    commands = re.findall(r"(?m)^# Refit: (.*)", Path(constants.__file__).read_text("utf-8"))
    assert commands
    for options in commands:
        first_values = re.sub(r",\S+", "", options).split()
        command = ["sweep", str(corpus), *first_values, "--dry-run", "--out", str(tmp_path)]
        assert "1 to train" in CliRunner().invoke(app, command, catch_exceptions=False).stdout


def test_budgets_that_would_read_unlike_parts_of_a_stream_share_one_cache(hub, around_steps, tmp_path):  # noqa: F811
    hub.add("acme/tales", {"train.jsonl": write_jsonl(tmp_path / "text", stories(300)).read_bytes()})

    def stopping(step, number, _):
        if number == 2:
            signal.raise_signal(signal.SIGTERM)
        return step()

    with around_steps(stopping), pytest.raises(Stopped):
        sweep("hf://datasets/acme/tales", tmp_path / "sweep", {"tokens": "256,20M"}, steps=None)
    small, large = SweepFolder(tmp_path / "sweep").runs()
    assert small.finished and small.plan.text.cache == large.plan.text.cache


def test_progress_weighs_each_run_by_its_length(corpus, tmp_path):
    bar, shares = Task(), {}

    class Watcher(Recorder):
        @contextmanager
        def task(self, description, *given):
            yield bar if description == "Sweeping" else Task()

        def info(self, message):
            shares[message[:6]] = bar.done

    sweep(corpus, tmp_path, {"steps": [4, 12]}, steps=None, reporter=Watcher())
    assert (shares["1 of 2"], shares["2 of 2"]) == pytest.approx((0.25, 1))


def test_runs_of_less_than_a_batch_are_refused_with_the_cause(corpus, tmp_path):
    settings = SMALL | {"training.batch_tokens": 4096}
    with pytest.raises(OvernightError, match="The budget is too small to start"):
        sweep(corpus, tmp_path, {LR: [0.01, 0.02]}, settings, steps=None, epochs=0.001)
