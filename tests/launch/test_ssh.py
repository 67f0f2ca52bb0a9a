import dataclasses
import os
import shlex
import shutil
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path

import psutil
import pytest
from daemons import free_ports
from support import (
    Recorder,
    metrics,
    overnight_json,
    stories,
    tiny_flags,
    tiny_settings,
    wait_for,
    write_jsonl,
)
from teacher_stand_in import teacher_at

import overnight
from overnight import OvernightError, Reporter
from overnight.config import Settings, SshSettings
from overnight.config.requests import TrainRequest
from overnight.launch import places
from overnight.launch.place import Unreachable
from overnight.launch.ssh.bundle import installed_versions, requirements
from overnight.launch.ssh.host import Host
from overnight.launch.ssh.place import Ssh
from overnight.launch.ssh.workspace import Workspace
from overnight.run import Run

pytestmark = pytest.mark.slow

AWKWARD = """a "b's" $(touch hacked) [x] %h"""


def there(run):
    return Path(places.recorded(Run(run)).folder)


def wait_for_steps(run, beyond=0):
    folder = there(run)
    wait_for(lambda: sum(1 for _ in Run(folder / "run").metrics()) > beyond or (folder / "ended").exists())


def test_a_run_trains_detached_and_comes_home_with_the_bits_of_a_local_one(server, trained_run, tmp_path):
    run, text = tmp_path / AWKWARD, tmp_path / f"{AWKWARD} text"
    (text / "part").mkdir(parents=True)
    write_jsonl(text / "part" / "stories.jsonl", stories(200))
    (text / "part" / ".env").write_text("a secret")
    settings = tiny_settings(data__vocab_size=None, training__prompt=AWKWARD)
    valid = write_jsonl(tmp_path / "valid.jsonl", stories(10, seed=1))
    asked = {"steps": 20, "tokenizer": trained_run / "tokenizer.json", "valid": valid, "settings": settings}
    sources = tmp_path / "*text" / "**"

    started = overnight.train(sources, out=run, on=f"ssh://box/~/{AWKWARD}", **asked)
    assert (started.state, started.place) == ("running", "ssh://box")
    assert there(run).parent == server.home / AWKWARD
    overnight.train(sources, out=tmp_path / "local", **asked)
    text.rename(tmp_path / "closed laptop")
    assert overnight.status(run, follow=True).state == "finished"
    assert (there(run) / "ended").read_text() == "finished"
    assert not Run(run).model_path.exists()

    assert overnight_json("fetch", run)["steps"] == 20
    assert Run(run).model_path.read_bytes() == Run(tmp_path / "local").model_path.read_bytes()
    assert Run(run).result.sample.startswith(AWKWARD)
    assert Run(run).settings.data == Run(tmp_path / "local").settings.data
    sent = [path.name for path in (there(run) / "text").rglob("*") if path.is_file()]
    assert sorted(sent) == ["stories.jsonl", "valid.jsonl"]
    assert not [*server.folder.rglob("hacked"), *tmp_path.rglob("hacked")]

    shutil.rmtree(there(run))
    assert overnight.status(run).state == "finished"
    reporter = Recorder()
    assert overnight.resume(run, settings={"ssh.python": "/other"}, reporter=reporter).steps == 20
    assert "not used: ssh.python" in reporter.warnings[0]
    assert overnight.fetch(run).state == "finished"
    (tmp_path / "closed laptop").rename(text)
    overnight.resume(run, steps=22)
    extended = overnight.status(run, follow=True)
    assert (extended.state, extended.steps) == ("finished", 22)


def test_a_teacher_is_asked_here_and_the_assistant_is_tuned_on_the_host(server, chat_model, tmp_path):
    (handbook := tmp_path / "handbook.md").write_text("The fox sleeps in the tower.")
    with teacher_at() as teacher:
        overnight.train(
            handbook, base=chat_model, teacher=teacher.url, epochs=2, out=tmp_path / "run", on="ssh://box"
        )
    assert overnight.status(tmp_path / "run", follow=True).state == "finished"
    overnight.fetch(tmp_path / "run")
    run = Run(tmp_path / "run")
    assert run.result.quiz.questions == 1 and run.settings.data.sources == [str(run.conversations_path)]


def test_a_run_moves_to_a_host_is_stopped_resumed_and_moved_back(server, trained_run, tmp_path):
    run = shutil.copytree(trained_run, tmp_path / "run")
    with pytest.raises(OvernightError, match="/absent cannot be used"):
        overnight.resume(run, steps=100_000, on="ssh://box", settings={"ssh.python": "/absent"})
    assert Run(run).settings == Run(trained_run).settings
    overnight.resume(run, steps=100_000, on="ssh://box")
    wait_for_steps(run, beyond=150)
    with pytest.raises(OvernightError, match="already running"):
        overnight.resume(run)
    assert overnight.fetch(run).state == "running"
    assert len(metrics(run)) > 150
    stopped = overnight.stop(run)
    assert stopped.state == (there(run) / "ended").read_text() == "stopped"
    assert (there(run) / "run" / "checkpoints" / f"step-{stopped.steps}").is_dir()

    folder = there(run)
    with pytest.raises(OvernightError, match=r"On ssh://box: training\.seed is fixed"):
        overnight.resume(run, settings={"training.seed": 5})
    changes = {"training.micro_batch": 4, "ssh.python": sys.executable}
    assert overnight.resume(run, on="ssh://box", settings=changes).state == "running"
    assert there(run) == folder and Run(run).settings.ssh.python == sys.executable
    server.kill_sessions()
    assert overnight.status(run).state == "stopped"

    assert overnight.resume(run, on="here", steps=stopped.steps + 3).steps == stopped.steps + 3
    assert [row["step"] for row in metrics(run)] == list(range(1, stopped.steps + 4))
    assert (overnight.status(run).place, Run(run).settings.training.micro_batch) == ("here", 4)


def test_a_deadline_stops_the_run_a_failure_is_shown_and_a_hang_is_ended(
    server, corpus, tmp_path, monkeypatch
):
    run = Run.create(
        tmp_path / "run", TrainRequest.of(sources=corpus, settings=tiny_settings(), steps="1M").settings
    )
    workspace, ended = Workspace(server.host, str(tmp_path / "there")), tmp_path / "there" / "ended"
    workspace.set_up(run.settings, Reporter())
    workspace.send(run, Reporter())
    workspace.start(stop_after=1, secrets={"HF_TOKEN": "hf_secret"})
    wait_for(ended.exists)
    assert ended.read_text() == workspace.status(run).state == "stopped"
    workspace.start(procs=-1)
    wait_for(ended.exists)
    failed = workspace.status(run)
    assert ended.read_text() == failed.state == "failed"
    assert "--procs cannot be -1" in failed.log
    assert subprocess.run(["grep", "-rq", "hf_secret", tmp_path]).returncode == 1

    workspace.start()
    supervisor = psutil.Process(int((tmp_path / "there" / "supervisor.pid").read_text()))
    wait_for(lambda: any(each.cmdline()[1:2] == ["-m"] for each in supervisor.children()))
    supervisor.children()[0].suspend()
    monkeypatch.setattr("overnight.launch.ssh.workspace._SECONDS_TO_SAVE", 0)
    workspace.stop()
    assert "killed by SIGKILL" in workspace.status(run).log


def host_python(folder, torch):
    """A virtual environment that has a `torch`, and through which our own pip can be seen."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    [libraries] = folder.glob("lib/python*/site-packages")
    (libraries / f"torch-{torch}.dist-info").mkdir()
    (libraries / f"torch-{torch}.dist-info" / "METADATA").write_text(f"Name: torch\nVersion: {torch}\n")
    ours = Path(pytest.__file__).parents[1]
    for path in [ours / "pip", *ours.glob("pip-*.dist-info")]:
        (libraries / path.name).symlink_to(path)
    return Settings(ssh=SshSettings(python=str(folder / "bin" / "python"))), libraries


def write_wheel(folder, name, version, requires=""):
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        record = f"{name}-{version}.dist-info"
        wheel.writestr(f"{name}.py", "")
        wheel.writestr(
            f"{record}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}"
        )
        wheel.writestr(f"{record}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{record}/RECORD", "")


def test_set_up_installs_the_versions_that_are_here_and_keeps_the_hosts_torch(server, tmp_path, monkeypatch):
    settings, libraries = host_python(tmp_path / "main", torch="2.11.0+cu128")
    before, reporter = sorted(libraries.iterdir()), Recorder()
    write_wheel(server.folder, "torch", "9.0")
    for version in ("1.0", "1.1"):
        write_wheel(server.folder, "wanted", version, "Requires-Dist: indirect\nRequires-Dist: unbuilt\n")
        write_wheel(server.folder, "indirect", version)
    write_wheel(server.folder, "unbuilt", "1.0")
    write_wheel(server.folder, "unbuilt", "1.1", "Requires-Python: >=4\n")
    write_wheel(server.folder, "unbuilt", "2.0", "Requires-Dist: torch>=9\n")
    here = {"torch": "9.0", "wanted": "1.0", "indirect": "1.0", "unbuilt": "1.1", "colorama": "0.4"}
    wanted = ["torch>=2.11", "wanted"]
    monkeypatch.setattr("overnight.launch.ssh.bundle.requirements", lambda _: wanted)
    monkeypatch.setattr("overnight.launch.ssh.bundle.installed_versions", lambda _: here)
    Workspace(server.host, str(tmp_path / "there")).set_up(settings, reporter)

    code = (
        "import importlib.metadata as m, importlib.util as u, sys;"
        " print(*map(m.version, sys.argv[1:]), u.find_spec('overnight').origin)"
    )
    command = [tmp_path / "there/venv/bin/python", "-Ic", code, "torch", "wanted", "indirect", "unbuilt"]
    package = f"{tmp_path}/there/package/overnight/__init__.py"
    assert subprocess.check_output(command, text=True).split() == [
        "2.11.0+cu128",
        "1.0",
        "1.0",
        "1.0",
        package,
    ]
    assert reporter.warnings[0].endswith("uses unbuilt 1.0 for 1.1.")
    assert sorted(libraries.iterdir()) == before

    # Another Python's packages must not be hidden by what was installed beside the first.
    monkeypatch.undo()
    Workspace(server.host, str(tmp_path / "there")).set_up(Settings(), Reporter())
    assert not list((tmp_path / "there/venv").rglob("wanted*"))


def test_all_that_we_need_is_pinned_but_not_what_only_torch_needs():
    plain = installed_versions(requirements(Settings()))
    assert plain["tokenizers"] == metadata.version("tokenizers") and "+" not in plain["torch"]
    assert {"pydantic-core", "markupsafe"} < plain.keys()
    assert not {"sympy", "triton", "transformers", "pytest"} & plain.keys()
    assert {"transformers", "regex"} < installed_versions(requirements(Settings(base="gpt2"))).keys()


def test_a_gpu_that_torch_cannot_use_is_refused_before_the_text_is_sent(server, corpus, tmp_path):
    startup = (server.home / ".bashrc").read_text()
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'Tesla V100-SXM2-16GB, 535.104.05, 7.0'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    (server.home / ".bashrc").write_text(f'{startup}PATH="$PATH:{tmp_path}"\n')
    server.use_real_doctor()
    reporter, settings = Recorder(), tiny_settings()
    try:
        with pytest.raises(OvernightError, match="cannot use this machine's Tesla V100") as refusal:
            overnight.train(
                corpus,
                steps=5,
                out=tmp_path / "run",
                settings=settings,
                on="ssh://box/~/v100",
                reporter=reporter,
            )
    finally:
        server.doctor_reports()
        (server.home / ".bashrc").write_text(startup)
    [command] = [shlex.split(line) for line in refusal.value.remedy.splitlines() if "pip install" in line]
    assert Path(command[0]).parent == Path(sys.executable).parent  # The workspace's own is gone.
    assert "Sending the run" not in reporter.tasks
    assert not (tmp_path / "run").exists() and not any((server.home / "v100").iterdir())


def test_a_set_up_that_fails_says_why_and_leaves_nothing(server, corpus, tmp_path):
    old = host_python(tmp_path / "old", torch="2.4.1")[0].ssh.python
    for python, cause in [(old, r"has torch 2\.4\.1"), ("/absent", r"No Python 3\.11")]:
        with pytest.raises(OvernightError, match=cause):
            settings = tiny_settings(ssh__python=python)
            overnight.train(
                corpus, steps=5, out=tmp_path / "run", settings=settings, on=f"ssh://box{tmp_path}/on"
            )
        assert not (tmp_path / "run").exists() and not any((tmp_path / "on").iterdir())


def test_a_host_that_is_down_or_hangs_is_unreachable(server):
    with pytest.raises(Unreachable, match="refused"):
        dataclasses.replace(server.host, port=free_ports(1)[0]).run("true")
    with pytest.raises(Unreachable, match="timed out"):
        server.host.run("sleep 60", timeout=0.3)


def test_keys_stay_here_whatever_the_users_configuration_sends(server, monkeypatch):
    secret = ["HF_TOKEN", "VAST_API_KEY", "WANDB_API_KEY", "OVERNIGHT_ADDRESSES", "SENT_SECRET_ACCESS_KEY"]
    secret += ["SENT_PGPASSWORD", "SENT_apikey", "SENT_GH_PAT", "SENT_AUTH"]
    plain = ["SENT", "WANDB_PROJECT", "SENT_TOKENIZERS_PARALLELISM", "SENT_AUTHOR_NAME", "SENT_PATH"]
    for name in secret + plain:
        monkeypatch.setenv(name, "x")
    monkeypatch.setenv("SENT_PROXY", "http://ann:secret@127.0.0.1:9")
    arrived = {line.partition("=")[0] for line in Host("box").run("env").splitlines()}
    assert arrived & {*secret, *plain, "SENT_PROXY"} == set(plain)


def test_a_key_that_is_not_sent_is_left_for_a_proxy_command(server, tmp_path, monkeypatch):
    wrapper = tmp_path / "ssh"
    wrapper.write_text(f'#!/bin/sh\necho "$PROXY_KEY" >{tmp_path}/seen\nexec {shutil.which("ssh")} "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("PROXY_KEY", "kept")
    assert Host("box").run("echo $PROXY_KEY") == "\n"
    assert (tmp_path / "seen").read_text() == "kept\n"


def test_key_files_may_have_any_name(server, tmp_path):
    identity = shutil.copy(server.identity, tmp_path / AWKWARD)
    host = dataclasses.replace(server.host, identity=str(identity), known_hosts=f"{identity} hosts")
    assert host.run("cat", b"hello") == "hello"
    assert "ssh-ed25519" in Path(host.known_hosts).read_text()


def test_a_dry_run_lists_what_would_be_sent_and_does_not_connect(server, corpus, tmp_path):
    logins = server.log.read_text().count("Accepted")
    flags = ["--steps=5", "--on=ssh://box", "--dry-run", *tiny_flags()]
    preview = overnight_json("train", corpus, *flags, cwd=tmp_path)["preview"]
    assert str(corpus) in preview and f"tokenizers=={metadata.version('tokenizers')}" in preview
    assert not any(tmp_path.iterdir()) and server.log.read_text().count("Accepted") == logins


@pytest.mark.parametrize(
    ("address", "place"),
    [
        ("ssh://Box/", Ssh(Host("Box"))),
        ("SSH://me@corp@10.0.0.1:2222/data/runs", Ssh(Host("10.0.0.1", "me@corp", 2222), "/data/runs")),
        ("ssh://[::1]:22/~", Ssh(Host("::1", port=22), "~/")),
    ],
)
def test_addresses(address, place):
    assert places.named(address) == place


@pytest.mark.parametrize(
    "address", ["ssh", "ssh://", "ssh://-oProxyCommand=x", "ssh://a b", "ssh://a:0", "me@box"]
)
def test_what_is_no_address_is_refused(address):
    with pytest.raises(OvernightError, match="ssh://"):
        places.named(address)


def test_a_sweep_trains_on_a_host_and_the_same_command_brings_it_home(server, corpus, trained_run, tmp_path):
    asked = {"vary": {"model.heads": [2, 3], "steps": [2, 3]}, "out": tmp_path / "sweep", "procs": 1}
    asked |= {"settings": tiny_settings(model__heads=None, data__vocab_size=None), "on": "ssh://box"}
    asked["tokenizer"] = trained_run / "tokenizer.json"
    assert overnight.sweep(corpus, **asked).state == "running"
    assert overnight.status(asked["out"], follow=True).state == "finished"
    result = overnight.sweep(corpus, **asked)
    assert [len(row.scores) for row in result.results] == [1, 1, 0, 0]
    best = Run(result.results[0].runs[0])
    assert best.settings.data.sources == [str(corpus)]
    assert overnight.resume(best.path, steps=4).steps == 4
