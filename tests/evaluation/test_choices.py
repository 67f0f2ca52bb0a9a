import math

import numpy as np
import pytest
import torch
from hub_stand_in import hub  # noqa: F401
from hypothesis import given, settings
from hypothesis import strategies as st
from pretrained_support import save_model, tiny_model
from support import public_data

import overnight
from overnight.evaluation.choices import Answers, score_task
from overnight.evaluation.likelihood import Span, score_spans
from overnight.evaluation.results import RatioEstimator, paired_p_value
from overnight.evaluation.tasks import EvalTask, Example, load_benchmark
from overnight.models.loading import load_model
from overnight.reporter import Reporter, Task

METRICS = {"acc": "total", "acc_norm": "characters"}


@torch.no_grad()
def plain_score(loaded, ids, scored):
    """The loss of the last tokens, and whether they are all first choices, from one sequence alone."""
    logits = loaded.model.logits(loaded.model.hidden(torch.tensor([ids[:-1]])))[0, -scored:]
    wanted = torch.tensor(ids[-scored:])
    loss = torch.nn.functional.cross_entropy(logits, wanted, reduction="sum").item()
    return loss, bool((logits.argmax(-1) == wanted).all())


@pytest.fixture(scope="module")
def ours(trained_run):
    return load_model(trained_run)


@pytest.fixture(scope="module", params=["ours", "gemma2", "bloom"])
def loaded(request, ours, trained_run, tmp_path_factory):
    """Large trees, trees held to a sliding window, and no trees."""
    if request.param == "ours":
        return ours
    changes = {"head_dim": 8, "sliding_window": 9} if request.param == "gemma2" else {}
    return load_model(
        save_model(tiny_model(request.param, **changes), tmp_path_factory.mktemp("m"), trained_run)
    )


sequences = st.lists(st.integers(5, 6), min_size=2, max_size=14)


@settings(max_examples=25)
@given(
    st.lists(
        st.lists(st.tuples(sequences, st.integers(1, 13)), min_size=1, max_size=4), min_size=1, max_size=3
    )
)
def test_sharing_tokens_changes_no_loss(loaded, groups):
    numbers = iter(range(100))
    groups = [
        [Span(ids, min(scored, len(ids) - 1), next(numbers)) for ids, scored in group] for group in groups
    ]
    expected = [plain_score(loaded, span.ids, span.scored) for group in groups for span in group]
    nats, greedy = score_spans(loaded, groups, len(expected), Task())
    assert nats == pytest.approx([loss for loss, _ in expected], abs=1e-3)
    assert greedy.tolist() == [first for _, first in expected]


def test_a_prompt_is_encoded_once_and_only_endings_get_logits(ours, monkeypatch):
    seen = {}
    for name in ("hidden", "logits"):

        def spy(x, *rest, name=name, real=getattr(ours.model, name), **named):  # noqa: B008
            seen[name] = x.shape
            return real(x, *rest, **named)

        monkeypatch.setattr(ours.model, name, spy)
    prompt = list(range(10, 30))
    score_spans(ours, [[Span([*prompt, 40 + n, 50, 60], 3, n) for n in range(4)]], 4, Task())
    assert (seen["hidden"][1], seen["logits"][0]) == (20 + 4 * 2, 1 + 4 * 2)


def test_a_long_prompt_loses_its_start_and_that_is_said(ours):
    prompt = "The miller found a lantern by the river. " * 9 + "A fox"
    answers = score_task(
        ours, EvalTask([Example(prompt, ["sold", "x"]), Example("A", ["b", "c"])], METRICS), Task()
    )
    ending = ours.tokenizer.encode(" sold")
    expected, _ = plain_score(ours, (ours.tokenizer.encode(prompt) + ending)[-33:], len(ending))
    assert answers.nats[0] == pytest.approx(expected, abs=1e-3)
    assert "1 of 2 examples are longer than the context of 32" in answers.notes[0]


def test_every_token_of_an_overlong_ending_is_scored_once(trained_run):
    loaded = load_model(trained_run)
    loaded.model.head_weight.data.zero_()
    answers = score_task(loaded, EvalTask([Example("", ["quiz " * 30, "x"])], METRICS), Task())
    assert answers.tokens[0] > 100
    assert answers.nats / math.log(loaded.model.vocab_size) == pytest.approx(answers.tokens, abs=1e-3)
    assert "scored in parts" in answers.notes[0]


def test_the_three_rules_pick_differently():
    task = EvalTask(
        [Example("", ["a", "bb", "cccccccccccc"], 1)], {"t": "total", "m": "tokens", "c": "characters"}
    )
    answers = Answers(task, np.array([2.0, 3, 6]), np.array([1, 3, 2]), np.zeros(3, bool), [])
    assert [answers.picks(rule)[0] for rule in task.metrics.values()] == [0, 1, 2]
    assert [(row.value, row.stderr, row.chance) for row in answers.results("m", "t")] == [
        (0, None, 1 / 3),
        (1, None, 1 / 3),
        (0, None, 1 / 3),
    ]


@pytest.mark.parametrize(
    ("wins", "losses", "p"), [(0, 0, 1), (4, 4, 1), (6, 0, 2 / 64), (1, 9, 22 / 1024), (5100, 4900, 0.04659)]
)
def test_the_paired_test_is_the_exact_binomial_one(wins, losses, p):
    assert paired_p_value(wins, losses) == pytest.approx(p, rel=1e-3)


def test_a_ratio_over_equal_samples_has_the_error_of_a_mean():
    ratio, samples = RatioEstimator(), np.array([3.0, 9, 4, 8])
    for sample in samples:
        ratio.add(sample, 2)
    assert ratio.error == pytest.approx((samples / 2).std(ddof=1) / 2)


@pytest.mark.slow
def test_gpt2_scores_hellaswag_as_stock_transformers_does():
    from transformers import AutoModelForCausalLM

    from overnight.models.folders import find_folder

    name, path = "openai-community/gpt2", public_data("benchmarks/hellaswag-1000.jsonl")
    loaded, stock = load_model(name), AutoModelForCausalLM.from_pretrained(find_folder(name))
    task = load_benchmark(f"hellaswag={path}", 2, "utf-8", Reporter()).tasks[0]
    expected = []
    for example in task.examples:
        for ending in example.endings:
            prompt, ids = loaded.tokenizer.encode(example.prompt), loaded.tokenizer.encode(f" {ending}")
            with torch.no_grad():
                loss = stock(
                    torch.tensor([prompt + ids]), labels=torch.tensor([[-100] * len(prompt) + ids])
                ).loss
            expected.append(loss.item() * len(ids))
    assert score_task(loaded, task, Task()).nats == pytest.approx(expected, abs=2e-3)


def test_a_model_is_fetched_from_the_hub_shard_by_shard(hub, trained_run, tmp_path):  # noqa: F811
    folder = save_model(tiny_model(), tmp_path / "model", trained_run, max_shard_size="40KB")
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    hub.add("owner/tiny", files | {"pytorch_model.bin": b"pickle"}, kind="models")
    (text := tmp_path / "a.txt").write_text("A fox sold the map.")
    rows = overnight.evaluate(["owner/tiny", folder], texts=text).results
    assert [row.value for row in rows[:3]] == [row.value for row in rows[3:]]
    assert not any("pytorch_model" in request.path for request in hub.requests)
    with pytest.raises(overnight.OvernightError, match=r"does not exist as a folder.*not found on the Hub"):
        overnight.evaluate("owner/typo", texts=text)
