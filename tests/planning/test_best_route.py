import shlex

import pytest
from conversation_support import write_faq
from typer.testing import CliRunner

import overnight
from overnight.cli import app
from overnight.config import load_settings
from overnight.errors import OvernightError
from overnight.planning import fine_tuning
from overnight.planning.costs import PricedMachine, estimate_cost
from overnight.planning.facts import CorpusStats, Facts
from overnight.planning.hardware import gpu_named
from overnight.planning.routes import best_fine_tuning
from overnight.planning.speed import Machine
from overnight.planning.stages import plan_stages, stepping_seconds
from overnight.run import Run

GPUS = list(map(gpu_named, ("h100", "4090")))


@pytest.fixture(autouse=True)
def _few_gpus(monkeypatch):
    monkeypatch.setattr("overnight.planning.costs.GPUS", GPUS)


def invoke(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def best_for(text_bytes, cost):
    facts = Facts(load_settings(None, {"data.sources": "text", "budget.cost": cost}), CorpusStats(text_bytes))
    machines = [PricedMachine.of(gpu, 1) for gpu in GPUS]
    return best_fine_tuning(estimate_cost(facts, machines[1]), machines)[0]


def test_a_larger_budget_buys_a_larger_base_and_stays_inside_the_cost():
    routes = {cost: best_for(1e9, cost) for cost in (1, 2, 4, 10, 100)}
    sizes = [route.forecast.size.parameters for route in routes.values()]
    assert sizes == sorted(sizes) and len(set(sizes)) >= 3
    assert all(route.cost <= cost and route.memory_bytes for cost, route in routes.items())


def test_there_is_no_cliff_at_five_megabytes():
    below, above = best_for(4.9e6, 4), best_for(5.1e6, 4)
    assert below.forecast.facts.settings.base == above.forecast.facts.settings.base
    assert below.cost == pytest.approx(above.cost, rel=0.05)


def test_the_readmes_command_is_planned_in_stages_and_its_own_command_plans_the_same():
    shown = invoke("plan", "fineweb-edu", "--chat", "smol-smoltalk", "--cost", "4")
    lines = shown.stdout.splitlines()
    assert lines[0].startswith("overnight train fineweb-edu") and "--on vast" in lines[0]
    assert lines[1].endswith("[estimated]") and "continuing an open model beats it" in " ".join(lines)
    assert [line.split()[1] for line in lines if line.startswith("Stage")] == ["pretraining:", "tuning:"]
    assert not shown.stderr and "RTX 4090" in lines[-2]
    assert invoke("plan", *shlex.split(lines[0])[2:]).stdout == shown.stdout


def test_little_text_leads_with_a_priced_fine_tuning(corpus, tmp_path):
    best = overnight.plan(corpus, cost=100).best
    assert f"--from {best.base} " in best.command and "--cost" not in best.command
    assert best.cost < 2 and best.hours < 1 and not best.as_asked
    assert overnight.plan(write_faq(tmp_path / "faq.csv"), cost=4).best.base.endswith("-Instruct")


def test_a_model_that_is_asked_for_is_kept_and_cut_to_its_text(corpus):
    plan = overnight.plan(corpus, cost=100, settings={"model.layers": 2, "training.betas": (0.9, 0.99)})
    assert (plan.best.base, plan.best.cost) == (None, plan.enough.cost)
    again = invoke("plan", *shlex.split(plan.best.command)[2:], "--gpu", "4090").stdout
    assert "2 layers" in again and f"--epochs {plan.enough.epochs:g} " in again.splitlines()[0]
    assert overnight.plan(parameters="7B", pages=1000).best is None


def test_no_dollars_plan_a_night_here_and_the_command_runs(trained_run, tmp_path, monkeypatch):
    stand_in = fine_tuning.OpenModel(str(trained_run), 30_000, 2, 32, 2, 2, 300, 32)
    monkeypatch.setattr(fine_tuning, "OPEN_MODELS", [stand_in])
    monkeypatch.setattr("overnight.training.probe.LONGEST_SECONDS", 0)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "-my text's.txt").write_text("The cat sat on the mat. " * 30)
    plan = overnight.plan("-my text's.txt", cost=0, out="tuned")
    assert plan.hours == plan.enough.hours < 8 and plan.best.cost is None and "--on" not in plan.best.command
    invoke(*shlex.split(plan.best.command)[1:])
    assert Run("tuned").finished and Run("tuned").settings.base == str(trained_run)


def test_tuning_gets_the_time_that_its_own_steps_take():
    """Pretraining on a CPU has a sampled softmax and a short context, so its tokens are far cheaper."""
    settings = load_settings(None, {"data.sources": "text", "chat.sources": "chat", "budget.time": "10m"})
    chat = Facts(
        settings.replace(base="pretrained", chat=type(settings.chat)()), CorpusStats(1e5, packed=True)
    )
    machine = Machine("cpu")
    pretraining, tuning = plan_stages(Facts(settings, CorpusStats(1e8), later=[chat]), machine, 600)
    seconds = stepping_seconds(tuning.plan, machine)
    assert (
        seconds / tuning.plan.tokens
        > 2 * stepping_seconds(pretraining.plan, machine) / pretraining.plan.tokens
    )
    text_tokens = chat.text.tokens(tuning.plan.config.model.vocab_size)
    assert tuning.plan.tokens == pytest.approx(3 * text_tokens, rel=0.05)
    assert seconds + 5 < 600 * tuning.share < seconds + 30


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"procs": 0, "time": "1h"}, "--procs cannot be 0"),
        ({"on": "slrum", "time": "1h"}, "Did you mean slurm"),
        ({"on": "vast", "cost": 4, "price": 0.5}, "the offer sets the price"),
        ({"on": "slurm", "cost": 4}, "needs the machine's price"),
        ({"on": "slurm", "time": "1h", "yes": True}, "--yes answers"),
        ({"on": "slurm", "time": "1h", "settings": {"vast.gpus": 2}}, "is for a run --on vast"),
    ],
)
def test_plan_refuses_a_place_as_train_does(corpus, tmp_path, options, message):
    for command in (overnight.plan, overnight.train):
        with pytest.raises(OvernightError, match=message):
            command(corpus, out=tmp_path / "run", **options)


def test_yes_goes_only_into_a_command_that_rents(corpus):
    assert "--yes" not in overnight.plan(corpus, time="1m", price=1, yes=True).best.command
    assert overnight.plan(corpus, cost=4, yes=True).best.command.endswith("--on vast --yes")


def test_dollars_too_few_for_the_reserves_of_epochs_still_buy_a_large_base(corpus):
    best = overnight.plan(corpus, cost=4, settings={"vast.gpu": "h100"}).best
    assert "--cost 4" in best.command and best.cost <= 4
    assert best.base == "Qwen/Qwen2.5-7B" and "all of the text" in best.reason


def test_a_machine_of_unknown_memory_gets_the_smallest_base(corpus):
    assert overnight.plan(corpus, time="1h", tokens_per_second=5000).best.base.endswith("-135M")


def test_the_command_has_no_setting_of_another_place(corpus):
    command = overnight.plan(corpus, cost=4, settings={"slurm.partition": "long"}).best.command
    assert "--on vast" in command and "slurm" not in command


def test_a_plan_says_whether_training_ends_when_the_text_is_used_up(corpus):
    assert "`train` stops there" in invoke("plan", corpus, "--time", "8h").stdout
    sized = {"model.layers": 2, "model.width": 64}
    assert not overnight.plan(corpus, time="8h", settings=sized).enough.train_stops
