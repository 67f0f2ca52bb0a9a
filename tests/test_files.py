import os
import subprocess
import sys
from pathlib import Path

import pytest

from overnight import files

WRITER = """
import pathlib, sys
from overnight import files
with files.publishing(pathlib.Path(sys.argv[1])) as draft:
    draft.write_text("theirs")
    print(flush=True)
    input()
"""


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def start_writing(path):
    command = [sys.executable, "-c", WRITER, path]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    process.stdout.readline()
    return process


def test_a_killed_writers_draft_is_cleared_and_a_live_ones_is_not(tmp_path):
    with start_writing(tmp_path / "model") as live:
        with start_writing(tmp_path / "other") as killed:
            killed.kill()
        assert len(names(tmp_path)) == 2
        files.write_text(tmp_path / "model", "ours")
        assert not list(tmp_path.glob(".other.*"))
        live.communicate(b"\n")
    assert live.returncode == 0 and names(tmp_path) == ["model"]
    assert (tmp_path / "model").read_text() == "theirs"


def test_a_draft_of_this_very_process_is_not_cleared(tmp_path):
    with files.publishing(tmp_path / "a") as draft:
        draft.write_text("a")
        files.write_text(tmp_path / "b", "b")
    assert names(tmp_path) == ["a", "b"]


def test_a_draft_without_a_lock_is_cleared_only_when_old_and_of_the_same_name(tmp_path):
    old, other, recent = ".m[1].0123abcd.partial", ".notes.0123abcd.partial", ".m[1].4567abcd.partial"
    for name in (old, other, recent):
        (tmp_path / name).touch()
    for name in (old, other):
        os.utime(tmp_path / name, (0, 0))
    files.write_text(tmp_path / "m[1]", "new")
    assert names(tmp_path) == [recent, other, "m[1]"]


def test_a_folder_that_could_not_be_replaced_is_put_back(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    files.write_text(tmp_path / "model" / "weights", "old")
    monkeypatch.setattr(Path, "replace", refuse)
    with pytest.raises(PermissionError), files.publishing(tmp_path / "model", replace_folder=True) as draft:
        draft.mkdir()
    assert names(tmp_path) == ["model"] and (tmp_path / "model" / "weights").read_text() == "old"
