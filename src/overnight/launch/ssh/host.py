"""Running a shell script on a host."""

import fnmatch
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO

from overnight import addresses
from overnight.errors import OvernightError
from overnight.launch.place import Unreachable

Input = bytes | Callable[[IO[bytes]], None]

_OPTIONS = (
    "BatchMode=yes",
    "ClearAllForwardings=yes",
    "ConnectTimeout=20",
    "ForwardAgent=no",
    "ForwardX11=no",
    "RemoteCommand=none",
    "RequestTTY=no",
    "ServerAliveInterval=15",
)
_SECRET_NAME = re.compile(
    r"KEY|TOKEN(?!I[SZ])|SECRET|PASSW|PASSPHRASE|CRED|COOKIE|AUTH(?!OR(_|$)|_SOCK$|ORITY$)"
    rf"|_(PASS|PWD|PAT|JWT|DSN|HEADERS)(_|$)|CONNECTION_STRING|{addresses.VARIABLE}",
    re.IGNORECASE,
)
# A login's start-up files may print anything, so our own output follows this line.
_MARK = "overnight-output"
_LONGEST_REPLY = 1 << 24
_SSH_FAILED = 255


@dataclass(frozen=True)
class Host:
    """What is left out comes from the user's ssh configuration."""

    name: str
    user: str | None = None
    port: int | None = None
    identity: str | None = None
    known_hosts: str | None = None
    """The only file of host keys to use. The first key that the host shows is accepted."""

    def __post_init__(self) -> None:
        if not all(re.fullmatch(r"[\w:][\w.:@%+-]*", word) for word in (self.name, self.user or "_")):
            raise OvernightError(f"{self} is not a host's address.", "Write ssh://[USER@]HOST[:PORT].")

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return f"ssh://{f'{self.user}@' if self.user else ''}{name}{f':{self.port}' if self.port else ''}"

    def run(self, script: str, input: Input = b"", timeout: float | None = 120) -> str:
        with self.output_of(script, input, timeout) as output:
            reply = output.read(_LONGEST_REPLY)
            if output.read(1):
                raise OvernightError(f"{self} sent an endless reply.")
        return reply.decode(errors="replace")

    @contextmanager
    def output_of(
        self, script: str, input: Input = b"", timeout: float | None = None, own_connection: bool = False
    ) -> Iterator[IO[bytes]]:
        """The script's stdout, once it has taken its input. Leaving the block raises if it failed."""
        command = self._command(f"echo; echo {_MARK}; {script}", own_connection)
        environment = _without_sent_secrets(command)
        with tempfile.TemporaryFile() as errors:
            ssh = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, env=environment
            )
            assert ssh.stdin and ssh.stdout
            timer = threading.Timer(timeout or threading.TIMEOUT_MAX, ssh.kill)
            timer.daemon = True
            timer.start()
            try:
                with suppress(BrokenPipeError), ssh.stdin:
                    ssh.stdin.write(input) if isinstance(input, bytes) else input(ssh.stdin)
                while ssh.stdout.readline(4096) not in (f"{_MARK}\n".encode(), b""):
                    pass
                yield ssh.stdout
                if ssh.stdout.read(1):
                    raise OvernightError(f"{self} sent more than it was asked for.")
                ssh.wait()
            finally:
                timer.cancel()
                ssh.kill()
                ssh.wait()
                ssh.stdout.close()
            errors.seek(max(0, errors.seek(0, 2) - 2000))
            self._check(ssh.returncode, errors.read().decode(errors="replace").strip())

    def _check(self, status: int, errors: str) -> None:
        if status == _SSH_FAILED or status < 0:
            raise Unreachable(
                f"{self} cannot be reached: {errors or 'the connection was cut, or timed out.'}",
                f"Check that `ssh {self}` logs in without asking anything.",
            )
        if status:
            raise OvernightError(f"On {self}: {errors or f'a command exited with status {status}.'}")

    def _command(self, script: str, own_connection: bool) -> list[str]:
        if not shutil.which("ssh"):
            raise OvernightError(
                "There is no ssh program on this machine's PATH.", "Install OpenSSH's client."
            )
        options = list(_OPTIONS)
        if own_connection:
            options.append("ControlPath=none")
        if self.identity:
            options += [f"IdentityFile={_literal(self.identity)}", "IdentitiesOnly=yes"]
        if self.known_hosts:
            options += [f"UserKnownHostsFile={_literal(self.known_hosts)}", "GlobalKnownHostsFile=none"]
            options += ["StrictHostKeyChecking=accept-new"]
        flags = [f"-o{option}" for option in options]
        if self.user:
            flags.append(f"-l{self.user}")
        if self.port:
            flags.append(f"-p{self.port}")
        return ["ssh", *flags, "--", self.name, f"exec sh -c {shlex.quote(script)}"]


def _without_sent_secrets(command: list[str]) -> dict[str, str]:
    """Return ssh's environment, less the secrets that the user's `SendEnv` would hand to the host.

    No option undoes a `SendEnv`. The other secrets stay, since a `ProxyCommand` may log in with them.
    """
    secrets = [
        name for name, value in os.environ.items() if _SECRET_NAME.search(name) or _has_credentials(value)
    ]
    if secrets:
        shown = subprocess.run(
            [command[0], "-G", *command[1:]], stdin=subprocess.DEVNULL, capture_output=True
        )
        patterns = re.findall(r"(?m)^sendenv (\S+)", shown.stdout.decode(errors="replace"))
        if not shown.returncode:
            secrets = [name for name in secrets if any(fnmatch.fnmatch(name, each) for each in patterns)]
    return {name: value for name, value in os.environ.items() if name not in secrets}


def _has_credentials(value: str) -> bool:
    return addresses.redacted(value) != value


def _literal(path: str) -> str:
    """Quote a path for one of ssh's options."""
    return '"' + re.sub(r'["\\]', r"\\\g<0>", path).replace("%", "%%") + '"'
