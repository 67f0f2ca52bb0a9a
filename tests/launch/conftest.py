import os
import shlex

import pytest
import sshd
from support import program


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """An sshd that the user's ssh configuration calls `box`, and whose logins print a banner."""
    folder = tmp_path_factory.mktemp("sshd")
    with sshd.serve(folder) as server, pytest.MonkeyPatch.context() as patch:
        (server.home / ".bashrc").write_text("printf 'Welcome to the box'\n")
        (folder / "config").write_text(
            f"Host box\nHostName 127.0.0.1\nPort {server.port}\nIdentityFile {server.identity}\n"
            f"UserKnownHostsFile {folder}/known_hosts\nStrictHostKeyChecking accept-new\nIdentityAgent none\n"
            "SendEnv SENT SENT_* HF_* VAST_* WANDB_* OVERNIGHT_ADDRESSES\n"
        )
        # ssh finds its configuration in the account's real home folder, whatever HOME says.
        wrapper = folder / "bin" / "ssh"
        wrapper.parent.mkdir()
        wrapper.write_text(f'#!/bin/sh\nexec {shlex.join([program("ssh"), "-F", f"{folder}/config"])} "$@"\n')
        wrapper.chmod(0o755)
        patch.setenv("PATH", f"{wrapper.parent}{os.pathsep}{os.environ['PATH']}")
        yield server
