"""Weighted sources, through every command."""

import json
import random
import shutil
from pathlib import Path

import pytest
from data_support import parquet, refusal
from hub_stand_in import hub  # noqa: F401
from support import Recorder, stories, tiny_settings, write_jsonl

import overnight
from overnight.analysis.splits import find_splits
from overnight.config import load_settings
from overnight.data.cache import TokenCache
from overnight.data.tokenizer import Tokenizer
from overnight.export.card import model_card
from overnight.launch.ssh.bundle import run_bundle, with_own_paths
from overnight.run import Run
from overnight.training.checkpoints import read_train_state

# ruff: noqa: F811

SETTINGS = tiny_settings(training__bigram_tokens=2000, training__softmax_samples=64)


def shouted(count, seed=1):
    return [story.upper() for story in stories(count, seed)]


def write_sources(folder):
    return [
        write_jsonl(folder / "quiet.jsonl", stories(200)),
        write_jsonl(folder / "loud.jsonl", shouted(200)),
    ]


def train(sources, out, **options):
    return overnight.train(
        sources, out=out, **{"steps": 10, "weights": "70,30", "settings": SETTINGS} | options
    )


def weights_of(run):
    return Path(run, "model.safetensors").read_bytes()


@pytest.fixture(scope="module", autouse=True)
def _without_samples():
    """They would take half of the time of these tiny runs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("overnight.training.validation.Validator.sample", lambda *_: "")
        yield


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    return write_sources(tmp_path_factory.mktemp("sources"))


@pytest.fixture(scope="module")
def mixed(sources, tmp_path_factory):
    return train(sources, tmp_path_factory.mktemp("mixed") / "run")


def test_each_source_gets_its_share_and_its_own_score(sources, tmp_path, around_steps):
    digits = tmp_path / "digits.txt"
    digits.write_text(" ".join(str(random.Random(seed).random()) for seed in range(12)))
    rows, told = [], Recorder()
    with around_steps(lambda step, _, inputs: rows.extend(inputs.tolist()) or step()):
        result = train([*sources, digits], tmp_path / "run", weights=[5, 2, 3], steps=25, reporter=told)
    texts = list(map(Tokenizer.load(tmp_path / "run/tokenizer.json").backend.decode, rows))
    loud, numeric = sum(text.isupper() for text in texts), sum(text == text.swapcase() for text in texts)
    assert (len(texts), loud, numeric) == (200, 40, 60)
    assert [(each.source, each.tokens) for each in result.sources] == list(
        zip(map(str, [*sources, digits]), [100 * 32, 40 * 32, 60 * 32], strict=True)
    )
    assert result.valid_loss == pytest.approx(sum(each.share * each.valid_loss for each in result.sources))
    (warning,) = [each for each in told.warnings if "is repeated" in each]
    assert warning.startswith(str(digits)) and result.sources[2].epochs > 4
    card, page = model_card(Run(result.run), "model", False), Path(result.run, "report.html").read_text()
    assert (
        "`digits.txt` is repeated" in card and str(tmp_path) not in card and "digits.txt is repeated" in page
    )
    for each in result.sources:
        assert f"| {each.tokens:,} | {each.epochs:.3g} | {each.valid_bits_per_byte:.4f} |" in card
        assert f"{each.epochs:.3g} epochs, {each.valid_bits_per_byte:.3f} bits per byte" in page


def test_the_tokenizer_follows_the_weights_and_not_the_sizes(sources, tmp_path):
    few = write_jsonl(tmp_path / "few.jsonl", shouted(12))

    def capitals(weights):
        made = overnight.prepare([sources[0], few], weights=weights, settings={"data.vocab_size": 300})
        return sum(piece.isupper() for piece in overnight.inspect(made.cache)["vocabulary"][256:])

    assert capitals("95,5") < 5 and capitals("5,95") > 30


def test_a_stopped_run_resumes_exactly_after_losing_its_caches(mixed, tmp_path, stop_after, monkeypatch):
    monkeypatch.setenv("OVERNIGHT_HOME", str(tmp_path / "home"))
    sources, run = write_sources(tmp_path), tmp_path / "run"
    stop_after(4, sources, out=run, steps=10, weights="70,30", settings=SETTINGS)
    shutil.rmtree(tmp_path / "home"), (run / "tokenizer.json").unlink()
    overnight.resume(run)
    assert weights_of(run) == weights_of(mixed.run)

    shutil.rmtree(Run(run).texts[1].cache)
    moved = sources[1].rename(tmp_path / "moved.jsonl")
    assert "config.yaml" in refusal(overnight.resume, run, steps=12)
    assert "not the text" in refusal(overnight.resume, run, settings={"data.sources": [moved, sources[0]]})
    assert "is fixed" in refusal(overnight.resume, run, settings={"data.weights": "1,1"})
    extended = overnight.resume(run, steps=20, settings={"data.sources": [sources[0], moved]})
    assert [each.tokens for each in extended.sources] == [112 * 32, 48 * 32]


def test_an_extension_grows_each_cache_by_its_share(sources, tmp_path):
    settings = tiny_settings(data__shard_tokens=512, analysis__tokens=0)
    run = Run(train(sources, tmp_path / "run", steps=4, settings=settings).run)
    assert [text.tokens for text in run.texts] == [1024 + 512] * 2
    result = overnight.resume(run.path, steps=22)
    assert [text.tokens for text in run.texts] == [4 * 1024 + 512, 2 * 1024 + 512]
    assert all(each.epochs < 0.2 for each in result.sources)


def test_an_epoch_is_a_pass_over_the_heavier_source(tmp_path, sources):
    few = write_jsonl(tmp_path / "few.jsonl", shouted(10))
    result = train([sources[0], few], tmp_path / "run", weights="25,75", steps=None, epochs=2)
    assert result.sources[1].epochs == pytest.approx(2, abs=0.15)


def test_a_prepared_mixture_trains_like_its_sources(sources, mixed, tmp_path):
    options = {"weights": "70,30", "out": tmp_path / "made", "settings": {"data.vocab_size": 300}}
    made = overnight.prepare(sources, **options)
    assert made == overnight.prepare(sources, **options) == overnight.prepare(made.cache)
    assert [each["share"] for each in made.sources] == [0.7, 0.3] and made.documents == 400
    assert "--weights 70,30" in refusal(overnight.prepare, sources, **options | {"weights": "1,1"})
    folder = (tmp_path / "made").rename(tmp_path / "moved")
    result = train(folder, tmp_path / "run", weights=None)
    assert weights_of(result.run) == weights_of(mixed.run) and result.sources == mixed.sources

    quiet = folder / "1-quiet"
    assert weights_of(train([quiet, sources[1]], tmp_path / "half").run) == weights_of(mixed.run)
    other = overnight.prepare(sources[1], settings={"data.vocab_size": 300}).cache
    assert "another tokenizer" in refusal(train, [quiet, other], tmp_path / "refused")
    assert "--weights" in refusal(train, [quiet, sources[1]], tmp_path / "refused", weights=None)


def test_fine_tuning_mixes_sources_and_replayed_text(sources, corpus, trained_run, tmp_path):
    settings = {"training.batch_tokens": 640, "training.replay_share": 0.5, "training.valid_bytes": 2000}
    result = train(sources, tmp_path / "run", base=trained_run, replay=corpus, steps=2, settings=settings)
    assert [each.tokens // 32 for each in result.sources] == [14, 6, 20]
    quiet, loud, general = result.sources
    assert (
        quiet.valid_bits_per_byte_before < result.valid_bits_per_byte_before < loud.valid_bits_per_byte_before
    )
    assert general.valid_bits_per_byte == result.general_bits_per_byte


def test_conversations_are_mixed_by_weight(trained_run, tmp_path):
    paths = [tmp_path / "quiet.json", tmp_path / "loud.json"]
    for path, texts in zip(paths, (stories(60), shouted(60)), strict=True):
        path.write_text(json.dumps([{"question": text[:9], "answer": text[9:19]} for text in texts]))
    result = train(
        paths,
        tmp_path / "run",
        base=trained_run,
        steps=5,
        settings={"training.batch_tokens": 320, "data.valid_size": "5%"},
    )
    assert result.sources[0].tokens / result.tokens == pytest.approx(0.7, abs=0.02)
    assert result.conversations == 120
    assert result.sources[0].valid_loss < result.valid_loss < result.sources[1].valid_loss


def test_given_validation_text_is_left_out_of_every_source(sources, tmp_path):
    valid = write_jsonl(tmp_path / "valid.jsonl", stories(2) + shouted(3))
    result = train(sources, tmp_path / "run", steps=1, valid=valid)
    assert result.valid_bytes == len("".join(stories(2) + shouted(3)).encode())
    assert [each.valid_loss for each in result.sources] == [None, None]
    assert [TokenCache.open(text.cache).documents for text in Run(result.run).texts] == [203, 202]


def test_eval_inspect_and_analyze_take_every_source(mixed):
    tasks = {row.task for row in overnight.evaluate(mixed.run, limit=1).results}
    assert tasks == {"text:held-out of quiet.jsonl", "text:held-out of loud.jsonl"}
    assert [row["input_text"].isupper() for row in overnight.inspect(mixed.run)["batch"]].count(True) == 1
    run = Run(mixed.run)
    decode = Tokenizer.load(run.tokenizer_path).backend.decode
    for split in find_splits(run, read_train_state(run.checkpoints_path / "step-10"), 1280, None, Recorder()):
        rows = [row for number in range(split.batches) for row in split.batch(number).tolist()]
        assert (len(rows), sum(decode(row).isupper() for row in rows)) == (40, 12)


def test_a_run_that_is_sent_away_takes_each_cache_along(mixed, tmp_path):
    run = Run(mixed.run)
    for name, content in run_bundle(run, run.settings, str(tmp_path)).contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.read_bytes())
    manifest = tmp_path / "run/run.json"
    manifest.write_text(manifest.read_text().replace('"cache": "', '"cache": "/gone'))
    assert overnight.resume(tmp_path / "run", steps=11).steps == 11
    assert all(Path(text.cache).is_relative_to(tmp_path) for text in Run(tmp_path / "run").texts)
    fetched = Run(tmp_path / "run")
    fetched.write_settings(with_own_paths(fetched.settings, run.settings))
    assert [each.source for each in fetched.result.sources] == run.settings.data.sources


def test_a_sweep_of_weights_counts_each_source_alike(sources, tmp_path):
    vary = {"weights": "(9,1),(1,9)"}
    result = overnight.sweep(sources, vary=vary, steps=3, procs=1, out=tmp_path / "sweep", settings=SETTINGS)
    for row in result.results:
        scores = [each.valid_bits_per_byte for each in Run(row.runs[0]).result.sources]
        assert row.mean == pytest.approx(sum(scores) / 2)
    assert sorted(row.settings["data.weights"] for row in result.results) == [[1, 9], [9, 1]]


def test_each_stream_is_fetched_only_as_far_as_its_share_needs(hub, monkeypatch):
    for module in ("sources.reading", "cache.build"):
        monkeypatch.setattr(f"overnight.data.{module}.HEAD_BYTES", 50_000)
    for seed, name in enumerate(["first", "second"]):
        text = "".join(json.dumps({"text": story}) + "\n" for story in stories(300, seed))
        hub.add(f"acme/{name}", {"train.jsonl": text.encode() * 80})
    streams = ["hf://datasets/acme/first", "hf://datasets/acme/second"]
    made = overnight.prepare(streams, weights="9,1", tokens="300k", tokenizer="char")
    assert hub.bytes_sent("second") < hub.bytes_sent("first") < 5e6  # Each has 9 MB.
    assert all(1 < each["train_tokens"] / (3e5 * each["share"]) < 12 for each in made.sources)


def test_streams_without_weights_are_mixed_by_size(hub, tmp_path):
    for name, texts in ("first", stories(300)), ("second", shouted(100)):
        hub.add(f"acme/{name}", {"train.parquet": parquet({"text": texts}, compression="none")})
    told = Recorder()
    result = train(
        ["hf://datasets/acme/first", "hf://datasets/acme/second"],
        tmp_path / "run",
        weights=None,
        reporter=told,
    )
    assert [each.share for each in result.sources] == pytest.approx([0.75, 0.25], abs=0.01)
    assert sum("mixed by size" in line for line in told.infos) == 1
    with_own = [write_jsonl(tmp_path / "own.jsonl", stories(5)), *Run(result.run).settings.data.sources]
    assert "--weights 1,1,1" in refusal(train, with_own, tmp_path / "other", weights=None)


def test_a_plan_shows_each_source_and_its_advice_holds(corpus, hub):
    told = Recorder()
    plan = overnight.plan([corpus, "fineweb-edu", "c4"], weights="10,60,30", tokens="1B", reporter=told)
    assert [each.tokens / plan.tokens for each in plan.sources] == pytest.approx([0.1, 0.6, 0.3])
    assert plan.epochs < 1 < 1000 < plan.sources[0].epochs and not hub.requests
    assert plan.download_bytes < overnight.plan("fineweb-edu", tokens="2B").download_bytes
    advised = float(told.warnings[0].split("a share of ")[1].split("%")[0])
    overnight.plan(
        [corpus, "fineweb-edu", "c4"], weights=[advised, 70 - advised, 30], tokens="1B", reporter=told
    )
    assert len(told.warnings) == 1


@pytest.mark.parametrize("typed", ["70,30", " 70, 30,", "70%,30%", "70:30", "70 30", "[70, 30]", (70, 30.0)])
def test_weights_are_read_as_people_type_them(typed):
    assert load_settings(overrides={"data.weights": typed}).data.weights == [70, 30]


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ("70", "1 weight for 2 sources"),
        ("1,2,3", "3 weights for 2 sources"),
        ("0,7 0,3", "above zero"),
        ("1,-1", "above zero"),
        ("1,nan", "above zero"),
        ("most,some", "such as 70,30"),
        ("", "such as 70,30"),
    ],
)
def test_wrong_weights_are_refused(sources, weights, message):
    assert message in refusal(overnight.prepare, sources, weights=weights)


def test_an_option_needs_only_one_source_that_has_a_use_for_it(sources, tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("\n".join(stories(5)))
    assert (
        overnight.prepare([sources[0], notes], weights="1,1", text_field="text", tokenizer="char").documents
        == 201
    )
    assert "given twice" in refusal(overnight.prepare, [notes, notes], weights="1,1")
    other = shutil.copy(notes, tmp_path / "other.txt")
    assert "none of your files" in refusal(
        overnight.prepare, [notes, other], weights="1,1", text_field="text"
    )
