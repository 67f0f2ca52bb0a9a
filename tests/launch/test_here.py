import subprocess

import pytest
from support import COMMAND, Recorder, overnight_json, posix_only, tiny_flags, tiny_settings, wait_for

import overnight
from overnight import OvernightError
from overnight.launch.torchrun import run_on_ranks
from overnight.run import Run


@posix_only
def test_stop_saves_a_run_in_another_terminal(corpus, tmp_path):
    run = tmp_path / "run"
    with subprocess.Popen([*COMMAND, "train", corpus, "--steps=1M", "--out", run, *tiny_flags()]) as trainer:
        try:
            wait_for(lambda: any(Run(run).metrics()), trainer)
            assert overnight.status(run).state == "running"
            stopped = overnight.stop(run)
            assert trainer.wait(60) == 143
        finally:
            trainer.kill()
    assert (stopped.state, stopped.place) == ("stopped", "here")
    assert (run / "checkpoints" / f"step-{stopped.steps}").is_dir()


@posix_only
def test_ranks_do_not_import_the_python_files_of_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "typer.py").write_text("open('imported', 'w')")
    monkeypatch.chdir(tmp_path)
    run_on_ranks(["--help"], 1, started=0)
    assert not (tmp_path / "imported").exists()


def test_a_finished_run_has_nothing_to_stop_or_fetch(trained_run):
    status = overnight_json("status", trained_run, "--follow")
    assert (status["state"], status["steps"], status["progress"]) == ("finished", 150, 1)
    assert status["valid_loss"] == Run(trained_run).result.valid_loss
    reporter = Recorder()
    assert overnight.stop(trained_run) == overnight.fetch(trained_run, reporter=reporter)
    assert "nothing to fetch" in reporter.infos[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"on": "slrum"}, "Did you mean slurm"),
        ({"on": ""}, "--on cannot be"),
        ({"dry_run": True}, "would train here"),
        ({"settings": tiny_settings(slurm__gpus=2)}, "slurm.gpus is for a run --on slurm"),
    ],
)
def test_what_would_be_ignored_is_refused(corpus, tmp_path, options, message):
    with pytest.raises(OvernightError, match=message):
        overnight.train(corpus, steps=5, out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()
