"""A night on the stand-in, and what must hold after it whatever went wrong.

As a script, `vast_support.py FUNCTION ARGUMENT...` is the command on the stand-in's clock, which is killed
as soon as FUNCTION returns.
"""

import getpass
import os
import pkgutil
import shutil
import signal
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

from support import Recorder, tiny_flags, tiny_settings, wait_for
from vast_stand_in import KEY

import overnight
from overnight.launch import places
from overnight.run import Run

CAP = 4
HOURS = 3600
SPEND_ALL = {"vast.spend_all": True}  # The corpus is far too short for the cap.

# Stands in for the trainer, and ends when the test says how.
FAKE_TRAINER = """\
import os, sys, time
if sys.orig_argv[1:4] == ["-m", "overnight", "resume"] and not os.path.exists(os.path.expanduser("~/real")):
    while not os.path.lexists("verdict"):
        time.sleep(0.01)
    os._exit(int(os.readlink("verdict")))
"""
# Stands in for a program on the host, which a file in the home folder makes misbehave.
WRAPPER = '#!/bin/sh\n[ -e "$HOME/{0}" ] && . "$HOME/{0}"\nexec /usr/bin/{0} "$@"\n'


class User(Recorder):
    def __init__(self, *answers):
        super().__init__()
        self.answers, self.questions = list(answers), []

    def confirm(self, question):
        self.questions.append(question)
        return self.answers.pop(0)


class Night:
    """Training is pretended: it takes its whole budget on the stand-in's clock, and leaves `trained`'s files."""

    def __init__(self, service, corpus, trained, run):
        self.service, self.corpus, self.trained, self.run = service, corpus, Run(trained), run
        self.home, self.user = service.sshd.home, User()
        self.crashes_after, self.hangs, self.model_was_finished = None, False, False
        self.when_training = lambda: None
        service.before_advancing = self._doze
        service.add_stranger("someone-elses")

    def train(self, settings=None, **options):
        options = {"cost": CAP, "yes": True, "reporter": self.user} | options
        return overnight.train(
            self.corpus,
            on="vast",
            out=self.run,
            settings=tiny_settings() | SPEND_ALL | (settings or {}),
            **options,
        )

    def train_until_killed(self, function):
        arguments = [
            "train",
            self.corpus,
            "--on",
            "vast",
            "--cost",
            CAP,
            "--yes",
            "--out",
            self.run,
            *tiny_flags(),
            "--set=vast.spend_all=true",
        ]
        done = subprocess.run(
            [sys.executable, __file__, function, *map(str, arguments)], capture_output=True, text=True
        )
        assert done.returncode == -signal.SIGKILL, done.stderr
        assert KEY not in done.stdout + done.stderr

    def fetch(self):
        return overnight.fetch(self.run, reporter=self.user)

    def resume(self, **options):
        return overnight.resume(self.run, **{"yes": True, "reporter": self.user} | options)

    def break_program(self, name, script):
        (self.home / name).write_text(script)

    def leave_alone(self, seconds):
        started = self.service.now
        self._doze(0)
        self.service.advance(seconds - (self.service.now - started))

    @property
    def bill(self):
        return places.recorded(Run(self.run)).bill

    @property
    def training_folder(self):
        folders = [self.home / each.label for each in self.service.ours if each.state == "running"]
        return next(
            (at for at in folders if (at / "supervisor.pid").exists() and not (at / "ended").exists()), None
        )

    def _doze(self, seconds):
        """A client that waits while training goes on would only hear that it does, so it sleeps to the end."""
        folder = self.training_folder
        if folder and (self.home / "real").exists():
            time.sleep(0.5)
            self.when_training()
        elif folder and not (folder / "dozed").exists():
            (folder / "dozed").touch()
            self.when_training()
            there = Run(folder / "run")
            self.service.advance(self.crashes_after or there.settings.budget.time)
            if not self.training_folder:
                return seconds
            self._save(there, finished=not (self.crashes_after or self.hangs))
            if not self.hangs:
                (folder / "verdict").symlink_to("1" if self.crashes_after else "0")
                wait_for((folder / "ended").exists)
        if folder and self.hangs:  # To just before the deadline, and from there in the client's own steps.
            return max(seconds, 30, self.bill.rental.running_until - 100 - self.service.now)
        return seconds

    def _save(self, there, finished):
        asked = there.settings
        skipped = shutil.ignore_patterns("run.json", "config.yaml", ".lock", "*.html")
        shutil.copytree(self.trained.path, there.path, ignore=skipped, dirs_exist_ok=True)
        there.write_settings(self.trained.settings.replace(budget=asked.budget, price=asked.price))
        there.write_plan(self.trained.plan)
        if finished:
            there.write_result(self.trained.result)
            self.model_was_finished = True
        else:
            with (there.path / "job.log").open("a") as log:
                log.write("CUDA error: an illegal memory access\n")

    def check(self, kept=0, cap=CAP):
        """The bill is within the cap, no instance is forgotten, and no finished model is lost."""
        service = self.service
        assert service.bill <= cap
        assert len(service.ours) == kept
        listed = {each.instance: each.run for each in overnight.status().rentals}
        assert listed == {each.id: str(self.run) for each in service.ours}
        if places.is_recorded(Run(self.run)):
            assert service.bill <= self.bill.spent(service.now) + 1e-9
        if self.model_was_finished:
            folders = [self.run, *(self.home / each.label / "run" for each in service.ours)]
            models = [Run(at).model_path.read_bytes() for at in folders if Run(at).finished]
            assert self.trained.model_path.read_bytes() in models
        strangers = service.containers.keys() - {each.id for each in service.created}
        assert strangers and not [
            path for _, path, *_ in service.requests for at in strangers if f"/{at}/" in path
        ]
        written = [
            path for at in (self.run, Path(os.environ["OVERNIGHT_HOME"], "rentals")) for path in at.rglob("*")
        ]
        said = [
            *self.user.infos,
            *self.user.warnings,
            *self.user.questions,
            *(str(r[2]) for r in service.requests),
        ]
        assert not [path for path in written if path.is_file() and KEY.encode() in path.read_bytes()]
        assert KEY not in "".join(said)


def _main(function, *arguments):
    from overnight import cli
    from overnight.launch.ssh import fetching
    from overnight.launch.vast import clock, instance

    def sleep(seconds):
        with urllib.request.urlopen(f"{os.environ['VAST_URL']}/clock?sleep={seconds}") as reply:
            return float(reply.read())

    owner, _, name = function.rpartition(".")
    owner = pkgutil.resolve_name(f"overnight.launch.{owner}")
    original = getattr(owner, name)

    def fatal(*arguments, **options):
        original(*arguments, **options)
        os.kill(os.getpid(), signal.SIGKILL)

    setattr(owner, name, fatal)
    fetching.CONNECTIONS = 1
    clock.sleep, clock.now, instance.USER = sleep, lambda: sleep(0), getpass.getuser()
    sys.argv[1:] = arguments
    cli.main()


if __name__ == "__main__":
    _main(*sys.argv[1:])
