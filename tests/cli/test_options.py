import inspect
import pydoc
import subprocess
import sys

import pytest
from support import Recorder

import overnight
from overnight.cli import COMMANDS
from overnight.cli.options import command
from overnight.config import Use
from overnight.config.requests import PlanRequest, TrainRequest

FUNCTIONS = {"eval": "evaluate", "export": "export_model", "report": "write_report"}


def keywords(name):
    return set(inspect.signature(getattr(overnight, name)).parameters)


def test_plan_and_sweep_take_all_that_train_takes():
    assert {"chat", "replay", "log", "lora", "base", "on"} <= keywords("train") <= keywords("plan")
    assert keywords("sweep") - keywords("train") == {"vary", "seeds"} and keywords("train") <= keywords(
        "sweep"
    )


@pytest.mark.parametrize("name", sorted(COMMANDS.keys() - {"sample"}))
def test_every_flag_is_a_keyword_with_the_same_help(name):
    function = getattr(overnight, FUNCTIONS.get(name, name))
    flags = [each for each in command(name, COMMANDS[name][0]).params if each.name not in ("json", "list")]
    assert keywords(function.__name__) - {"reporter", "wait"} == {each.name for each in flags}
    shown = pydoc.render_doc(function, renderer=pydoc.plaintext)
    assert all(f"{each.name}: {each.help}" in shown for each in flags)


def test_a_signature_has_types():
    parameters = inspect.signature(overnight.train).parameters
    assert parameters["time"].annotation == float | str | None
    assert parameters["dedup"].annotation == bool | None


@pytest.mark.parametrize(
    ("name", "typed", "meant"),
    [("train", "step", "steps"), ("evaluate", "task", "tasks"), ("plan", "word", "words")],
)
def test_a_wrong_keyword_gets_a_suggestion(name, typed, meant):
    with pytest.raises(overnight.OvernightError, match=f"Did you mean {meant}"):
        getattr(overnight, name)("text", **{typed: 1})


def test_a_flag_that_a_command_does_not_read_is_warned_of():
    said = Recorder()
    TrainRequest.of(said, log="wandb", steps=5).warn_of_unused("`plan`", Use.PLAN)
    assert said.warnings == ["`plan` has no use for training.log."]


@pytest.mark.parametrize("cost", [0, "0", "$0.00"])
def test_no_dollars_plan_a_night_on_this_machine(cost):
    request = PlanRequest.of(cost=cost)
    assert request.measure and (request.settings.budget.time, request.settings.budget.cost) == (
        8 * 3600,
        None,
    )


@pytest.mark.parametrize(("arguments", "also"), [([], "pydantic"), (["export"], "overnight.api")])
def test_help_imports_nothing_heavy(arguments, also):
    words = [sys.executable, "-X", "importtime", "-m", "overnight", *arguments, "--help"]
    lines = subprocess.run(words, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.split("|")[-1].strip() for line in lines}
    assert "typer" in imported and not imported & {"torch", "pyarrow", "numpy", "rich", "yaml", also}
