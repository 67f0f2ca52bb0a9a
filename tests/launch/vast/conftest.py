import sys
from pathlib import Path

import pytest
import sshd
import vast_stand_in
from support import program
from vast_support import FAKE_TRAINER, WRAPPER, Night

from overnight.launch.ssh import fetching
from overnight.launch.vast import clock, instance


@pytest.fixture(scope="session")
def container(tmp_path_factory):
    program("curl")
    folder = tmp_path_factory.mktemp("container")
    for name in ("tar", "head"):
        (folder / name).write_text(WRAPPER.format(name))
        (folder / name).chmod(0o755)
    variables = {"PATH": f"{folder}:{Path(sys.executable).parent}:/usr/bin:/bin"}
    with sshd.serve(folder / "sshd", variables, FAKE_TRAINER) as server:
        yield server


@pytest.fixture
def service(container, monkeypatch, tmp_path):
    for name in ("tar", "head", "real", ".bashrc"):
        (container.home / name).unlink(missing_ok=True)
    container.doctor_reports()
    with vast_stand_in.serve(container) as service:
        monkeypatch.setenv("VAST_URL", service.url)
        monkeypatch.setenv("VAST_API_KEY", vast_stand_in.KEY)
        monkeypatch.setenv("OVERNIGHT_HOME", str(tmp_path / "laptop"))
        monkeypatch.setattr(clock, "now", lambda: service.now)
        monkeypatch.setattr(clock, "sleep", service.sleep)
        monkeypatch.setattr(instance, "USER", container.user)
        monkeypatch.setattr(fetching, "CONNECTIONS", 1)  # Logins are slow, and test_fetch.py has all eight.
        yield service


@pytest.fixture
def night(service, corpus, trained_run, tmp_path):
    return Night(service, corpus, trained_run, tmp_path / "run")
