"""A real sshd on loopback. The remote host is this machine, with a home folder of its own."""

import getpass
import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
from daemons import daemons, free_ports, kill_descendants
from support import program, wait_for

from overnight.launch.ssh.host import Host

_CONFIGURATION = """\
ListenAddress 127.0.0.1:{port}
HostKey {folder}/host_key
AuthorizedKeysFile {folder}/authorized_keys
PidFile none
StrictModes no
PasswordAuthentication no
KbdInteractiveAuthentication no
PermitUserRC no
KexAlgorithms curve25519-sha256
MaxStartups 100
AcceptEnv SENT SENT_* HF_* VAST_* WANDB_* OVERNIGHT_ADDRESSES
SetEnv {environment}
"""


# The doctor takes seconds to load torch, so a report stands in for it, unless the test deletes that file.
_FAKE_DOCTOR = """\
import os, sys
if "doctor" in sys.orig_argv and os.path.exists(report := os.path.expanduser("~/doctor.json")):
    print(*sys.orig_argv, file=open(os.path.expanduser("~/doctor.asked"), "w"), flush=True)
    print(open(report).read(), flush=True)
    os._exit(0)
"""


@dataclass(frozen=True)
class Server:
    folder: Path
    port: int
    keeper: psutil.Process
    listener: int
    user: str

    @property
    def identity(self):
        return self.folder / "identity"

    @property
    def home(self):
        return self.folder / "home"

    @property
    def log(self):
        return self.folder / "sshd.log"

    @property
    def host(self):
        return Host("127.0.0.1", self.user, self.port, str(self.identity), str(self.folder / "known_hosts"))

    def doctor_reports(self, *checks):
        report = {"versions": {}, "can_train": True, "checks": checks}
        (self.home / "doctor.json").write_text(json.dumps(report))

    def use_real_doctor(self):
        (self.home / "doctor.json").unlink()

    def authorize(self, public_key):
        with (self.folder / "authorized_keys").open("a") as keys:
            keys.write(public_key.strip() + "\n")

    def kill_sessions(self):
        """All that logins have started, as when the machine is switched off."""
        kill_descendants(self.keeper, spare={self.listener})


@contextmanager
def serve(folder, environment=None, sitecustomize=""):
    if sys.platform != "linux":
        pytest.skip("daemons are kept by a Linux subreaper")
    (folder / "home").mkdir(parents=True)
    for key in ("host_key", "identity"):
        subprocess.run(
            [program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True
        )
    (folder / "sitecustomize.py").write_text(_FAKE_DOCTOR + sitecustomize)
    variables = {
        "PYTHONPATH": folder,
        "HOME": folder / "home",
        "OVERNIGHT_HOME": folder / "home" / "cache",
        "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
        "OMP_NUM_THREADS": 1,
        "PIP_NO_INDEX": 1,
        "PIP_FIND_LINKS": folder,
        "PIP_CONFIG_FILE": os.devnull,
    } | (environment or {})
    [port] = free_ports(1)
    assignments = " ".join(f'"{name}={value}"' for name, value in variables.items())
    (folder / "sshd_config").write_text(
        _CONFIGURATION.format(folder=folder, port=port, environment=assignments)
    )
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # Debian's sshd needs it, and leaves making it to systemd.
    with daemons(
        [program("sshd"), "-D", "-e", "-f", folder / "sshd_config"], log=folder / "sshd.log"
    ) as keeper:
        wait_for(lambda: _listens(port), seconds=30)
        server = Server(folder, port, keeper, keeper.children()[0].pid, getpass.getuser())
        server.authorize((folder / "identity.pub").read_text())
        server.doctor_reports()
        yield server


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
