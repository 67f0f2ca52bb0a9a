import csv
import math
import shutil
from itertools import product

import pytest
import torch
import torch.nn.functional as F
from conversation_support import exchange
from data_support import prepare, refusal
from pretrained_support import save_model, tiny_model
from ranks_support import on_ranks
from safetensors.torch import load_file
from support import Recorder, metrics, posix_only

import overnight
from overnight.data.loader.packing import ConversationStream
from overnight.display import evaluation
from overnight.evaluation.preferences import Pairs
from overnight.models.loading import build_model, load_model
from overnight.run import Run
from overnight.training import reference

QUICK = {
    "training.precision": "fp32",
    "training.compile": False,
    "model.context": 160,
    "training.sample_tokens": 2,
}
PAIRS = [
    (
        f"Where is {thing} of {who}?",
        f"Sold at {when}.",
        f"{who} found {thing}" + " and the map" * len(when[4:]) + ".",
    )
    for who, thing, when in product(
        ("Zoë", "The cook", "A fox", "The miller"), ("the map", "the boat", "a key"), ("noon", "night")
    )
]


def write_pairs(path, pairs):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("prompt", "chosen", "rejected"), *pairs])
    return path


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_pairs(tmp_path_factory.mktemp("pairs") / "pairs.csv", PAIRS)


@pytest.fixture
def scored(monkeypatch):
    """The digests of the pairs that the reference has been computed for, with any repeats."""
    digests, real = [], reference.ReferencePass._score

    def watched(self, model, parts):
        digests.extend(digest for each in parts for digest in each.digests())
        real(self, model, parts)

    monkeypatch.setattr(reference.ReferencePass, "_score", watched)
    return digests


def tune(source, base, out, settings=None, **options):
    return overnight.train(source, base=base, out=out, settings=QUICK | (settings or {}), **options)


def log_probs(model, chat, pairs):
    """Each answer is scored alone, with no mask, packing or sharing. Return the sums and the lengths."""
    found = []
    for prompt, *answers in pairs:
        for ids, learned in chat.training_ids([exchange(prompt, answer) for answer in answers]):
            ids = torch.from_numpy(ids)
            logits = model.logits(model.hidden(ids[None, :-1]))[0]
            found.append(-F.cross_entropy(logits, ids[1:], reduction="none")[learned[1:]])
    return torch.stack([each.sum() for each in found]).view(-1, 2), torch.tensor(list(map(len, found))).view(
        -1, 2
    )


def dpo_loss(model, base, chat, pairs, beta=0.1):
    rewards = beta * (log_probs(model, chat, pairs)[0] - log_probs(base, chat, pairs)[0].detach())
    return -F.logsigmoid(rewards[:, 0] - rewards[:, 1]).mean()


def first_model(run):
    return build_model(Run(run), Run(run).read_config(), for_training=True).eval()


@pytest.mark.parametrize("kind", ["ours", "llama", "sliding window", "dense mask"])
def test_a_step_has_the_loss_and_gradient_of_the_formula(kind, trained_run, tmp_path, monkeypatch):
    base, pairs = trained_run, PAIRS[::5]
    if kind in ("llama", "sliding window"):
        sizes = {"max_position_embeddings": 256}
        model = tiny_model(**sizes) if kind == "llama" else tiny_model("mistral", sliding_window=8, **sizes)
        base = save_model(model, tmp_path / "base", trained_run)
    if kind == "dense mask":
        monkeypatch.setattr("overnight.training.trainer.has_varlen_attention", lambda *_: False)
    cache = prepare(
        write_pairs(tmp_path / "a.csv", pairs), tokenizer=str(base), vocab_size=None, valid_size=0
    )
    rows = ConversationStream(cache, 160, 0).sequences_per_epoch
    settings = {"training.batch_tokens": 160 * rows, "training.micro_batch": 2, "training.dpo_beta": 0.3}
    run = tune(cache.path, base, tmp_path / "run", settings | {"training.learning_rate": 3e-4}, steps=1).run
    moved = load_model(run)
    expected = dpo_loss(moved.model, first_model(run), moved.tokenizer.chat, pairs, beta=0.3)
    expected.backward()
    norm = torch.nn.utils.get_total_norm(
        [each.grad for each in moved.model.parameters() if each.grad is not None]
    )
    overnight.resume(run, steps=2)
    first, second = metrics(run)
    assert 2 < rows < len(pairs) and first["loss"] == pytest.approx(math.log(2), abs=1e-4)
    assert second["loss"] == pytest.approx(expected.item(), abs=1e-4) and 0.01 < second["loss"] < 0.68
    assert second["grad_norm"] == pytest.approx(norm.item(), rel=2e-3)


def test_a_run_learns_the_preference_and_every_command_says_so(source, trained_run, tmp_path):
    held_out = [
        (f"Where is {thing} of the queen?", "Sold at noon.", "A fox found the map.") for thing in "abcd"
    ]
    valid, reporter = write_pairs(tmp_path / "valid.csv", held_out), Recorder()
    settings = {"training.learning_rate": 3e-3}
    result = tune(source, trained_run, tmp_path / "run", settings, epochs=3, valid=valid, reporter=reporter)
    tuned, base = load_model(result.run), first_model(result.run)
    chat = tuned.tokenizer.chat
    for model, accuracy in (
        (base, result.preference_accuracy_before),
        (tuned.model, result.preference_accuracy),
    ):
        sums, lengths = log_probs(model, chat, held_out)
        assert accuracy == ((sums / lengths).diff() < 0).float().mean()
    assert (
        result.preference_accuracy_before < result.preference_accuracy == 1 and result.preference_pairs == 4
    )
    assert result.valid_loss == pytest.approx(dpo_loss(tuned.model, base, chat, held_out).item(), abs=1e-4)
    assert any("is preferred to\n«" in each for each in reporter.infos)

    assert "100% of pairs" in overnight.list(result.run)._repr_html_()
    evaluated = overnight.evaluate(result.run)
    scores = {row.metric: row.value for row in evaluated.results}
    assert "preference_accuracy" in str(list(evaluation.scores(evaluated)))
    assert scores["preference_accuracy"] == 1 and "loss" not in scores
    assert scores["bits_per_byte"] == pytest.approx(result.valid_bits_per_byte, abs=1e-4)
    findings = {each.kind for each in overnight.write_report(result.run).findings}
    assert not findings & {"diverged", "memorising"}
    assert "Preference accuracy" in Run(result.run).report_path.read_text("utf-8")
    overnight.export_model(result.run, hf=tmp_path / "hf")
    assert "| preference accuracy | 1.0000 |" in (tmp_path / "hf/README.md").read_text("utf-8")


def test_the_reference_is_scored_once_and_resuming_is_exact(
    source, trained_run, tmp_path, stop_after, scored
):
    settings = QUICK | {
        "training.batch_tokens": 320,
        "training.learning_rate": 0.01,
        "data.valid_size": "10%",
    }
    options = {"base": trained_run, "steps": 3, "lora": 2, "settings": settings}
    whole = overnight.train(source, out=tmp_path / "whole", **options)
    reached = len(scored)
    assert whole.preference_pairs == 2 < reached == len(set(scored)) < len(PAIRS)
    stop_after(1, source, out=tmp_path / "broken", **options)
    assert overnight.resume(tmp_path / "broken").valid_loss == whole.valid_loss and len(scored) == 2 * reached
    weights = [load_file(tmp_path / name / "model.safetensors") for name in ("whole", "broken")]
    torch.testing.assert_close(*weights, rtol=0, atol=0)

    # An extension meets new pairs, whose reference must be the base and not the checkpoint.
    Run(tmp_path / "broken").reference_path.write_bytes(b"damaged")
    losses = [overnight.resume(tmp_path / name, epochs=2).valid_loss for name in ("whole", "broken")]
    assert losses[0] == pytest.approx(losses[1], abs=1e-5)
    stored = load_file(Run(whole.run).reference_path)["margins"]
    sums, _ = log_probs(first_model(whole.run), load_model(whole.run).tokenizer.chat, PAIRS)
    torch.testing.assert_close(
        stored.sort().values, (sums[:, 0] - sums[:, 1]).sort().values, atol=1e-3, rtol=0
    )


def test_a_time_budget_scores_only_what_it_has_time_to_train_on(source, trained_run, tmp_path, monkeypatch):
    class Clock:
        """By this clock, scoring a batch takes a tenth of the budget."""

        now = 0.0

        def monotonic(self):
            return self.now

    def slow(*arguments):
        clock.now += 100
        return real(*arguments)

    clock, real = Clock(), reference.ReferencePass._score
    monkeypatch.setattr(reference, "time", clock)
    monkeypatch.setattr(reference.ReferencePass, "_score", slow)
    settings = {"training.batch_tokens": 160, "training.valid_bytes": 1}
    result = tune(source, trained_run, tmp_path / "run", settings, time="1000s")
    assert 2 < result.steps <= clock.now / 100 < 6 and metrics(result.run)[-1]["progress"] == 1


def test_a_few_pairs_are_all_learned_and_ranked(source, trained_run, tmp_path):
    result = tune(source, trained_run, tmp_path / "run", epochs=1)
    tuned = load_model(result.run)
    accuracies = result.preference_accuracy_before, result.preference_accuracy
    for model, accuracy in zip((first_model(result.run), tuned.model), accuracies, strict=True):
        sums, lengths = log_probs(model, tuned.tokenizer.chat, PAIRS)
        assert accuracy == pytest.approx(((sums / lengths).diff() < 0).float().mean())
    assert result.preference_pairs == len(PAIRS) and result.valid_loss is result.answers_asked is None
    gains = sums - log_probs(first_model(result.run), tuned.tokenizer.chat, PAIRS)[0]
    assert 0.9 < result.reward_accuracy == pytest.approx((gains.diff() < 0).float().mean())


def test_batches_after_a_divergence_have_their_reference(source, trained_run, tmp_path, around_steps):
    def diverging(step, number, _):
        loss, norm = step()
        return loss * (math.nan if number == 2 else 1), norm

    with around_steps(diverging):
        result = tune(source, trained_run, tmp_path / "run", {"training.batch_tokens": 160}, steps=2)
    assert result.steps == 2 and metrics(result.run)[0]["skipped_batches"] == 2


def test_pairs_that_are_too_long_are_counted_and_never_cut(trained_run, tmp_path, scored):
    long = ("Where?", "Sold at noon.", "The cook found the map. " * 60)
    source = write_pairs(tmp_path / "a.csv", [*PAIRS[:3], long])
    valid = write_pairs(tmp_path / "b.csv", [("When?", *long[1:]), PAIRS[-1]])
    result = tune(source, trained_run, tmp_path / "run", epochs=1, valid=valid, reporter=(said := Recorder()))
    assert any(each.startswith("Left out 2 pairs") for each in said.warnings)
    assert result.preference_pairs == 1 and len(set(scored)) == 4


def test_a_plan_counts_the_reference_once(source, trained_run):
    def seconds_per_token(epochs):
        options = {"base": trained_run, "settings": QUICK | {"training.batch_tokens": 160}}
        plan = overnight.plan(source, epochs=epochs, tokens_per_second=1, **options)
        assert "conversations" not in plan.best.command
        return 3600 * plan.hours / plan.tokens

    assert [seconds_per_token(1), seconds_per_token(4)] == pytest.approx([1.4, 1.1], rel=0.01)


def test_what_does_not_go_with_preferences_is_refused(source, corpus, trained_run, tmp_path):
    options = {"steps": 1, "out": tmp_path / "run"}
    message = refusal(overnight.train, source, **options)
    assert f"overnight train {source} --from " in message and "--conversations" in message
    options["base"] = trained_run
    assert "--replay" in refusal(overnight.train, source, replay=corpus, **options)
    assert "is for preferences" in refusal(
        overnight.train, corpus, settings={"training.dpo_beta": 1}, **options
    )
    assert "cannot rank" in refusal(overnight.sweep, source, vary={"training.dpo_beta": [1, 2]}, **options)
    assert not (tmp_path / "run").exists()
    assert "No pair fits" in refusal(overnight.train, source, settings={"model.context": 8}, **options)


def test_a_rank_with_only_padding_has_no_loss_and_all_its_gradients(trained_run):
    model, zeros = load_model(trained_run).model, torch.zeros(1, 8, dtype=torch.int64)
    found = Pairs(zeros, zeros - 100, zeros.bool()).log_probs(model)
    found.sum().backward()
    assert found.shape == (0, 2) and not any(each.grad.any() for each in model.parameters())


@posix_only
@pytest.mark.slow
def test_two_ranks_take_the_steps_of_one(source, trained_run, tmp_path, stop_after):
    settings = QUICK | {
        "training.batch_tokens": 480,
        "training.learning_rate": 1e-3,
        "data.valid_size": "10%",
    }
    options = {"base": trained_run, "steps": 7, "settings": settings}
    alone = overnight.train(source, out=tmp_path / "alone", **options)
    stop_after(2, source, out=tmp_path / "ddp", **options)
    Run(tmp_path / "ddp").reference_path.unlink()
    shutil.copytree(tmp_path / "ddp", tmp_path / "fsdp")
    on_ranks(
        2, *(["resume", tmp_path / name, "--set", f"training.parallel={name}"] for name in ("ddp", "fsdp"))
    )
    for name in ("ddp", "fsdp"):
        losses = [[row["loss"] for row in metrics(run)] for run in (alone.run, tmp_path / name)]
        result = Run(tmp_path / name).result
        assert losses[1] == pytest.approx(losses[0], abs=1e-3) and result.ranks == 2
        assert result.valid_loss == pytest.approx(alone.valid_loss, abs=1e-3)
        assert result.preference_accuracy == alone.preference_accuracy
