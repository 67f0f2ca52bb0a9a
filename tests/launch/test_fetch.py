"""Fetching from a real sshd, with faults put in by the host's own programs and files."""

import hashlib
import json
import random
import shlex
import shutil
from pathlib import Path

import pytest
from conversation_support import write_faq
from report_support import table_rows
from support import Recorder, tiny_settings

import overnight
from overnight import OvernightError, Reporter
from overnight.launch.place import Unreachable, run_files
from overnight.launch.ssh import fetching
from overnight.launch.ssh.workspace import Workspace
from overnight.run import Run

pytestmark = pytest.mark.slow

WEIGHTS = random.Random(0).randbytes(4 << 20)


@pytest.fixture(scope="module")
def workspace(server, trained_run):
    workspace = Workspace(server.host, str(server.home / "work"))
    workspace.set_up(Run(trained_run).settings, Reporter())
    shutil.copytree(trained_run, server.home / "work" / "run", ignore=shutil.ignore_patterns("*.html"))
    (server.home / "work" / "run" / "model.safetensors").write_bytes(WEIGHTS)
    return workspace


@pytest.fixture
def run(trained_run, tmp_path):
    return Run.create(tmp_path / "laptop" / "run", Run(trained_run).settings)


@pytest.fixture
def fault(server, monkeypatch):
    """Put a script in the place of the host's `head`, through which every piece goes."""
    monkeypatch.setattr(fetching, "_PAUSE_SECONDS", 0)
    head, startup = server.home / "head", (server.home / ".bashrc").read_text()

    def install(script):
        head.write_text(f"#!/bin/sh\n{script}\n")
        head.chmod(0o755)

    (server.home / ".bashrc").write_text(f'{startup}PATH="$HOME:$PATH"\n')
    yield install
    head.unlink()
    (server.home / ".bashrc").write_text(startup)


def contents(run):
    return {name: (run.path / name).read_bytes() for name in run_files(run)}


def test_eight_connections_are_open_at_once(server, workspace, run, fault, tmp_path):
    waiting = shlex.quote(str(tmp_path))
    fault(
        f"touch {waiting}/$$.open; for _ in $(seq 600); do"
        f' [ $(ls {waiting}/*.open | wc -l) -ge 8 ] && exec /usr/bin/head "$@"; sleep 0.05; done'
    )
    stale = run.checkpoints_path / "step-1"
    stale.mkdir(parents=True)
    logins = server.log.read_text().count("Accepted")
    workspace.fetch(run, Reporter())
    assert server.log.read_text().count("Accepted") - logins == 8 + 2  # To list, and to tidy up.
    assert contents(run) == contents(Run(server.home / "work" / "run"))
    assert run.finished and not stale.exists() and not (run.path / ".fetching").exists()


def test_a_cut_copy_publishes_nothing_and_continues(workspace, run, fault, tmp_path):
    before, cut, asked = contents(run), shlex.quote(str(tmp_path / "cut")), tmp_path / "asked"
    # Each large piece gives 100,000 bytes, once, and then its session is killed.
    fault(f"[ $2 = 524288 ] && /usr/bin/head -c 100000 && echo >>{cut}; kill -KILL $PPID")
    with pytest.raises(Unreachable, match="continues"):
        workspace.fetch(run, Reporter(), checkpoints=False)
    assert contents(run) == before

    fault(f'echo $2 >>{shlex.quote(str(asked))}; exec /usr/bin/head "$@"')
    workspace.fetch(run, Reporter(), checkpoints=False)
    assert run.model_path.read_bytes() == WEIGHTS and not run.checkpoints_path.exists()
    assert asked.read_text().split().count("424288") == 8


def test_a_long_copy_keeps_telling_the_watchdog_of_itself(workspace, run, fault, tmp_path, monkeypatch):
    monkeypatch.setattr(fetching, "_LONGEST_RANGE", 200_000)
    told = tmp_path / "told"
    fault(f'echo $2 >>{shlex.quote(str(told))}; exec /usr/bin/head "$@"')
    workspace.fetch(run, Reporter(), checkpoints=False)
    assert run.model_path.read_bytes() == WEIGHTS and max(map(int, told.read_text().split())) == 200_000


def test_corrupted_bytes_are_never_published(workspace, run, fault):
    before = contents(run)
    fault('if [ $2 = 524288 ]; then /usr/bin/head "$@" | tr a b; else /usr/bin/head "$@"; fi')
    with pytest.raises(OvernightError, match=r"model\.safetensors .* wrong SHA-256"):
        workspace.fetch(run, Reporter())
    assert contents(run) == before


def test_a_host_cannot_send_more_than_it_listed(workspace, run, fault):
    fault("yes")
    with pytest.raises(OvernightError, match="more than it was asked"):
        workspace.fetch(run, Reporter())
    assert sum(path.stat().st_size for path in run.path.rglob("*")) < 2 * len(WEIGHTS)


def serve_files(folder, served, **changes):
    """A workspace whose agent lists what it likes."""
    (folder / "outbox").mkdir(parents=True)
    listing = []
    for name, content in served.items():
        sha256 = hashlib.sha256(content).hexdigest()
        (folder / "outbox" / sha256).write_bytes(content)
        listing.append({"name": name, "size": len(content), "sha256": sha256} | changes)
    (folder / "listing").write_text(json.dumps(listing))
    python = folder / "venv" / "bin" / "python"
    python.parent.mkdir(parents=True)
    python.write_text("#!/bin/sh\ncat listing\n")
    python.chmod(0o755)
    return str(folder)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("../out.json", {}),
        ("base/../../out.json", {}),
        ("{outside}/out.json", {}),
        ("..\\out.json", {}),
        ("PLACE.json", {}),
        ("overnight.py", {}),
        ("fine.json", {"sha256": "../../out.json"}),
        ("fine.json", {"size": 10**18}),
    ],
)
def test_a_listing_that_is_not_a_runs_is_refused_whole(server, run, tmp_path, name, changes):
    before = contents(run)
    served = before | {name.format(outside=run.path.parent): b"{}"}
    with pytest.raises(OvernightError, match=r"refused|not a run's files|needs about"):
        Workspace(server.host, serve_files(tmp_path / "host", served, **changes)).fetch(run, Reporter())
    assert contents(run) == before and list(run.path.parent.iterdir()) == [run.path]


def test_a_host_cannot_name_this_machines_files_as_the_runs_text(server, run, tmp_path):
    sources, served = run.settings.data.sources, contents(run)
    served["config.yaml"] = served["config.yaml"].replace(sources[0].encode(), b"/private/diary.txt")
    assert b"diary" in served["config.yaml"]
    Workspace(server.host, serve_files(tmp_path / "host", served)).fetch(run, Reporter())
    assert run.settings.data.sources == sources


def test_a_run_with_chat_is_fetched_across_its_two_stages(server, corpus, tmp_path, stop_after):
    faq, here = write_faq(tmp_path / "faq.csv"), tmp_path / "run"
    stop_after(5, corpus, chat=faq, steps=10, out=here, settings=tiny_settings())
    run, workspace = Run(here), Workspace(server.host, str(server.home / "stages"))
    workspace.set_up(run.settings, Reporter())
    workspace.send(run, Reporter())
    there = Run(server.home / "stages" / "run")
    assert there.settings.chat.sources[0].startswith(str(server.home))
    overnight.resume(there.path)  # The host is this machine.
    workspace.fetch(run, Reporter())
    assert run.finished and run.result.base_run == str(here / "pretrained")
    assert contents(run).keys() == contents(there).keys()
    assert (run.settings.data.sources, run.settings.base) == ([str(faq)], run.result.base_run)
    assert Run(run.pretrained_path).settings.data.sources == [str(corpus)]
    assert overnight.resume(here, steps=3).steps == 3


def test_a_run_of_format_1_is_fetched_once_the_host_has_moved_its_files(server, tmp_path):
    stored = Path(__file__).parents[1] / "formats/1-chat-stopped"
    run = Run(shutil.copytree(stored / "in-pretraining", tmp_path / "run"))
    workspace = Workspace(server.host, str(server.home / "format-1"))
    workspace.set_up(run.settings, Reporter())
    there = Run(shutil.copytree(stored / "between", server.home / "format-1" / "run"))
    workspace.fetch(run, Reporter())
    assert contents(run).keys() == contents(there).keys()
    assert run.settings.base == str(run.pretrained_path) and run.stages[0].result.steps == 9


def test_a_fetched_page_names_this_machine_and_validation_text_stays_private(server, workspace, run):
    page = server.home / "work" / "run" / "report.html"
    page.write_text("The host's own page.")
    try:
        workspace.fetch(run, Reporter(), checkpoints=False)
    finally:
        page.unlink()
    assert shlex.split(table_rows(run.report_path)["To repeat it"][0])[-1] == str(run.config_path.resolve())
    assert {path.stat().st_mode & 0o777 for path in run.held_out_path.iterdir()} == {0o600}


def test_a_rented_host_tries_the_compiled_step_and_may_lack_a_compiler(server, workspace, run):
    settings, told = run.settings.replace(training=run.settings.training.replace(compile=True)), Recorder()
    server.doctor_reports({"name": "compile", "ok": False, "detail": "no compiler"})
    try:
        workspace.check(settings, told, rented=True)
    finally:
        server.doctor_reports()
    assert "--set=training.compile=true" in (server.home / "doctor.asked").read_text()
    assert "fails the compile check: no compiler" in told.warnings[0]
