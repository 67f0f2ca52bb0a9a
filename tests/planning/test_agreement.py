"""`plan`, `train` and `sweep` take one path, so they agree on the same request."""

import pytest
from conversation_support import write_faq
from pretrained_support import save_model, tiny_model
from support import Recorder, stories, write_jsonl

import overnight
from overnight.run import Run
from overnight.units import format_count

pytestmark = pytest.mark.slow

QUICK = {"tokens_per_second": "100k"}
# Only the size is fixed, to keep the runs short. Vocabulary, context and batch are chosen.
SMALL = {"model.layers": 1, "model.width": 16, "training.valid_bytes": 300}


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("texts")
    return {
        "text": write_jsonl(folder / "text.jsonl", stories(30, seed=2)),
        "other": write_jsonl(folder / "other.jsonl", stories(50, seed=3)),
        "faq": write_faq(folder / "faq.csv"),
    }


def stages_of(run):
    run = Run(run)
    configs = [(stage.result, stage.read_config()) for stage in (*run.stages, run)]
    return [(result.tokens, each.training.batch_tokens, each.model.context) for result, each in configs]


@pytest.mark.parametrize(
    ("sources", "options"),
    [
        (["text"], {}),
        (["faq"], {}),
        (["text", "other"], {"weights": "3,1"}),
        (["text"], {"base": True}),
        (["faq"], {"base": True}),
        (["text"], {"base": True, "lora": 2}),
        (["text"], {"base": True, "replay": "other"}),
        (["text"], {"chat": "faq"}),
    ],
    ids=["text", "conversations", "mixture", "from", "from-on-conversations", "lora", "replay", "chat"],
)
def test_tokens_model_and_batch_agree(sources, options, texts, trained_run, tmp_path):
    sources = [texts[name] for name in sources]
    options = {name: texts.get(value, value) for name, value in options.items()} | {"epochs": 2}
    options["settings"] = {"training.valid_bytes": 300} if "base" in options else SMALL
    if "base" in options:
        options["base"] = trained_run
    if texts["faq"] in (*sources, options.get("chat")):  # A sweep needs a score to rank by.
        options["settings"] = options["settings"] | {"data.valid_size": "10%"}

    plan, said = overnight.plan(sources, **options, **QUICK), Recorder()
    trained = overnight.train(sources, out=tmp_path / "run", **options)
    swept = overnight.sweep(sources, seeds=1, procs=1, out=tmp_path / "sweep", reporter=said, **options)

    planned = [(stage.tokens, stage.batch_tokens, stage.context) for stage in plan.stages]
    assert planned == stages_of(trained.run) == stages_of(swept.results[0].runs[0])
    assert f"{format_count(sum(stage.tokens for stage in plan.stages))} tokens" in said.infos[0]
    first = Run(trained.base_run or trained.run)
    model = first.read_config().model
    assert (plan.layers, plan.width, plan.vocab_size) == (model.layers, model.width, model.vocab_size)
    assert plan.parameters == first.plan.parameters


def test_a_transformers_base_is_planned_from_its_configuration_as_it_trains(texts, trained_run, tmp_path):
    base = save_model(tiny_model(vocab_size=300), tmp_path / "base", trained_run)
    options = {"base": base, "epochs": 1, "settings": {"training.valid_bytes": 300}}
    plan = overnight.plan(texts["text"], **options, **QUICK)
    trained = overnight.train(texts["text"], out=tmp_path / "run", **options)
    assert [(plan.tokens, plan.batch_tokens, plan.context)] == stages_of(trained.run)
    assert plan.parameters == pytest.approx(trained.parameters, rel=0.02)


def test_a_plan_counts_a_small_text_and_leaves_nothing_behind(texts, tmp_path, monkeypatch):
    monkeypatch.setenv("OVERNIGHT_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    plan = overnight.plan(texts["faq"], epochs=3, settings=SMALL, **QUICK)
    overnight.plan([texts["text"], texts["other"]], weights="1,1", chat=texts["faq"], steps=9, **QUICK)
    assert plan.basis["text"] == "counted" and not list(tmp_path.iterdir())
    trained = overnight.train(texts["faq"], epochs=3, settings=SMALL, out=tmp_path / "run")
    assert (plan.text_tokens, plan.tokens) == (Run(trained.run).plan.epoch_tokens, trained.tokens)


def test_a_sweep_with_chat_ranks_by_a_split_of_a_few_conversations(texts, tmp_path):
    options = {"chat": texts["faq"], "steps": 4, "procs": 1, "settings": SMALL, "out": tmp_path / "sweep"}
    rows = overnight.sweep(texts["text"], vary={"chat.share": [0.25, 0.5]}, **options).results
    runs = sorted((Run(row.runs[0]) for row in rows), key=lambda run: run.result.steps)
    assert [run.result.steps for run in runs] == [1, 2] and all(row.scores for row in rows)
    assert len({run.stages[0].plan.text.cache for run in runs}) == 1
